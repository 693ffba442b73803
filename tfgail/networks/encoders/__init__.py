"""Encoders, the trainable stage that turns preprocessed observations into a vector."""
