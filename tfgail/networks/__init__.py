"""The stack that every policy, critic and discriminator is made from.

A `Preprocessor` turns observations into `Features`, a trainable `Encoder` turns those into a
vector, and a projection turns that into the input of a `Head` or into a scalar. An
`ActorConfig` describes all of that for one actor, and `builder.build_actor` makes it.
"""
