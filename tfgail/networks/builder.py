"""Builds an agent's actors and critics from its settings."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError, check_integers
from tfgail.networks.action_codec import ActionCodec
from tfgail.networks.actor import Actor
from tfgail.networks.critic import Critic, NetworkCritic
from tfgail.networks.encoders.base import Encoder, FlatEncoder
from tfgail.networks.encoders.convolutional import ConvolutionalEncoder
from tfgail.networks.encoders.network import NetworkEncoder, network_maker
from tfgail.networks.encoders.recurrent import RecurrentEncoder
from tfgail.networks.heads.base import Head
from tfgail.networks.heads.categorical import CategoricalHead
from tfgail.networks.heads.nested import head_for
from tfgail.networks.heads.network_output import head_of_network
from tfgail.networks.heads.normal import NormalHead
from tfgail.networks.mlp import MLP
from tfgail.networks.preprocessor import Features, Preprocessor, zeros_of

EncoderFactory = Callable[[Features], Encoder]
HeadFactory = Callable[[Any], Head]


class NetworkBuilder:
    """All networks of one agent share its preprocessor, and each has an encoder of its own.

    Args:
        preprocessor: The agent's preprocessor.
        action_spec: The tensor spec of the action.
        encoder: Makes an encoder from the features' specs; by default `FlatEncoder`.
        **mlp_options: Are given to every `MLP`.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        action_spec: Any,
        encoder: EncoderFactory | None = None,
        **mlp_options: Any,
    ) -> None:
        self.preprocessor = preprocessor
        self.action_spec = action_spec
        self._encoder = encoder or FlatEncoder
        self._mlp: Callable[..., MLP] = functools.partial(MLP, **mlp_options)

    def actors(
        self,
        layers: Sequence[int],
        leaf_head: HeadFactory,
        *,
        head: HeadFactory | None = None,
        memory_size: int = 0,
        network: Any = None,
    ) -> Callable[[], Actor]:
        """Returns a function that makes actors, which share one head.

        Args:
            layers: The widths of the hidden layers.
            leaf_head: Makes the agent's usual head for one array of the action.
            head: Makes the user's head for the whole action, in place of those.
            memory_size: The width of the recurrent state, or 0.
            network: The user's `actor_network`, in place of the built-in one.
        """
        check_integers(0, memory_size=memory_size)
        if network is not None:
            if head or memory_size:
                raise UserError("head and memory_size cannot be set beside a network of your own.")
            return self.network_actors("actor_network", network, leaf_head)
        spec = self.action_spec
        shared = made_by("head", head, spec, Head) if head else head_for(spec, leaf_head)

        def make() -> Actor:
            encoder = self.encoder()
            if memory_size:
                encoder = RecurrentEncoder(self.preprocessor.spec, encoder, memory_size)
            gain = 1.0 if shared.is_generative else 0.01
            mlp = self._mlp(encoder.size, layers, shared.size, output_gain=gain)
            return Actor(self.preprocessor, encoder, mlp, shared).built()

        return make

    def network_actors(
        self, name: str, network: Any, default_head: Head | HeadFactory
    ) -> Callable[[], Actor]:
        """Returns a function that makes actors from the user's `network`; see `head_of_network`."""
        spec = self.preprocessor.spec
        make_network = network_maker(name, network, spec.observation, self.action_spec)
        shared: list[Any] = []

        def make() -> Actor:
            encoder = NetworkEncoder(spec, make_network(), name)
            if not shared:
                output = encoder.example_output()
                shared.extend(head_of_network(name, output, self.action_spec, default_head))
            head, projection = shared
            return Actor(self.preprocessor, encoder, projection, head).built()

        return make

    def critics(
        self,
        layers: Sequence[int],
        name: str,
        network: Any,
        *,
        memory_size: int | None = None,
        layer_norm: bool = False,
    ) -> Callable[[], Critic]:
        """Returns a function that makes critics, from the user's `network` if there is one.

        They read the action or, given `memory_size`, that many numbers of the policy's memory.
        """
        codec = ActionCodec(self.action_spec) if memory_size is None else None
        if network is not None:
            seen = self.preprocessor.spec.observation
            input_spec = (seen, self.action_spec) if codec else seen
            make_network = network_maker(name, network, input_spec, self.action_spec)
            return lambda: NetworkCritic(self.preprocessor, make_network(), name, codec)

        def make() -> Critic:
            encoder, extra = self.encoder(), codec.encoded_width if codec else memory_size or 0
            mlp = self._mlp(encoder.size + extra, layers, 1, output_gain=0.1, layer_norm=layer_norm)
            critic = Critic(self.preprocessor, encoder, mlp)
            critic.codec = codec
            return critic

        return make

    def encoder(self) -> Encoder:
        """Makes an encoder. A user's is called once, so that Keras layers in it are built."""
        encoder = made_by("encoder", self._encoder, self.preprocessor.spec, Encoder)
        if not isinstance(encoder, FlatEncoder | ConvolutionalEncoder):
            features = zeros_of(self.preprocessor.spec, 2)
            output, _ = encoder.unroll(features, tf.ones([2, 1], tf.int32), None)
            if output.shape != (2, encoder.size):
                raise UserError(
                    f"The encoder's size is {encoder.size}, but it gives rows of shape "
                    f"{output.shape[1:]}."
                )
        return encoder


def default_head(initial_std: float, *, learn_std: bool = True) -> HeadFactory:
    """Returns the factory of one array's usual head: categorical, or else clipped normal."""

    def make(spec: Any) -> Head:
        if specs.is_continuous(spec):
            return NormalHead(spec, initial_std, learn_std=learn_std)
        return CategoricalHead(spec)

    return make


def made_by(name: str, factory: Any, spec: Any, kind: type) -> Any:
    """Returns `factory(spec)`, and refuses the setting `name` unless that is of this kind."""
    made = factory(spec) if callable(factory) and not isinstance(factory, kind) else None
    if not isinstance(made, kind):
        raise UserError(
            f"{name} must be a subclass of tfgail.{kind.__name__}, or a function that makes one "
            f"from the spec, not {factory!r}."
        )
    return made
