"""The networks that tell the expert's steps from the policy's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.networks.network import Network

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.core.transitions import Transitions
from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import head_for
from tfgail.networks.mlp import MLP
from tfgail.networks.torso import Torso

# A narrow policy gives far actions log-probabilities in the thousands, which would drown the rest.
_LOG_PROBABILITY_RANGE = (-20.0, 20.0)


class Reads(NamedTuple):
    """What a discriminator reads of a step, besides its observation."""

    action: bool
    next_observation: bool


INPUTS = {
    "state_action": Reads(action=True, next_observation=False),
    "state": Reads(action=False, next_observation=False),
    "state_next_state": Reads(action=False, next_observation=True),
}


class Features(NamedTuple):
    """Nests of [N, ...] tensors. The gradient penalty mixes `smooth` and leaves `fixed` alone."""

    smooth: Any
    fixed: Any = ()


class Discriminator(tf.Module):
    """One encoder serves both the expert's steps and the policy's."""

    def __init__(self, encoder: Encoder, action_spec: Any, reads: Reads) -> None:
        super().__init__()
        self.encoder = encoder
        self.reads = reads
        # Only the head's view of actions is wanted, so its variable stays out of checkpoints.
        head: Any = head_for(action_spec) if reads.action else None
        self._head = lambda: head
        self._action_size = head.size if head else 0

    def features(self, steps: Transitions) -> Features:
        """Flattens any leading axes into one."""
        observations = [self.encoder(observation) for observation in self._observations(steps)]
        return Features(
            (observations, [self._head().encode(steps.action)] if self.reads.action else [])
        )

    def expert_logit(self, features: Features, *, training: bool = False) -> tf.Tensor:
        """The log-odds, [N], that each row is the expert's."""
        raise NotImplementedError

    def before_step(self) -> None:
        """Called ahead of each gradient step."""
        for module in self.submodules:
            if isinstance(module, MLP):
                module.track_spectrum()

    def _observations(self, steps: Transitions) -> list[Any]:
        return [steps.observation, steps.next_observation][: 1 + self.reads.next_observation]


class PlainDiscriminator(Discriminator):
    def __init__(
        self, encoder: Encoder, action_spec: Any, reads: Reads, make_mlp: Callable[[int], MLP]
    ) -> None:
        super().__init__(encoder, action_spec, reads)
        self._torso = Torso(encoder, 1 + reads.next_observation, self._action_size, make_mlp)

    def expert_logit(self, features: Features, *, training: bool = False) -> tf.Tensor:
        return self._torso(*features.smooth)


class UsersDiscriminator(Discriminator):
    """A user's `Network`, given unstandardised observations and clipped actions."""

    def __init__(self, encoder: Encoder, action_spec: Any, reads: Reads, network: Network) -> None:
        super().__init__(encoder, action_spec, reads)
        if not isinstance(network, Network):
            raise UserError(f"discriminator_network must be a TF-Agents Network, not {network!r}.")
        self._network = network
        observations = [encoder.preprocessing.spec] * (1 + reads.next_observation)
        output = network.create_variables(_packed(observations + [action_spec] * reads.action))
        if tf.nest.is_nested(output) or specs.size(output) != 1:
            raise UserError(f"discriminator_network must give one logit a step, not {output}.")

    def features(self, steps: Transitions) -> Features:
        parts = [self.encoder.preprocessing(seen) for seen in self._observations(steps)]
        if self.reads.action:
            parts.append(self._head().shaped(steps.action))
        return Features(_packed(parts))

    def expert_logit(self, features: Features, *, training: bool = False) -> tf.Tensor:
        return tf.reshape(self._network(features.smooth, training=training)[0], [-1])

    def before_step(self) -> None:
        """The network is the user's to manage."""


class ShapedDiscriminator(Discriminator):
    """AIRL's logit: reward(s, a) + gamma potential(s') - potential(s) - log pi(a | s)."""

    def __init__(
        self,
        encoder: Encoder,
        action_spec: Any,
        make_mlp: Callable[[int], MLP],
        *,
        reward_reads_action: bool,
        gamma: float,
        log_probability: Callable[[Any, tf.Tensor], tf.Tensor],
    ) -> None:
        super().__init__(encoder, action_spec, Reads(action=True, next_observation=True))
        self.reward_reads_action = reward_reads_action
        self._reward = Torso(encoder, 1, self._action_size * reward_reads_action, make_mlp)
        self._potential = Torso(encoder, 1, 0, make_mlp)
        self._gamma = gamma
        self._log_probability = log_probability

    def features(self, steps: Transitions) -> Features:
        observations, actions = super().features(steps).smooth
        log_probability = self._log_probability(steps.observation, steps.action)
        return Features(
            (observations, actions[: self.reward_reads_action]),
            (
                tf.reshape(steps.terminated, [-1]),
                tf.clip_by_value(tf.reshape(log_probability, [-1]), *_LOG_PROBABILITY_RANGE),
            ),
        )

    def expert_logit(self, features: Features, *, training: bool = False) -> tf.Tensor:
        ((now, later), actions), (terminated, log_probability) = features
        ahead = tf.where(terminated, 0.0, self._gamma * self._potential([later], []))
        return self._reward([now], actions) + ahead - self._potential([now], []) - log_probability

    def reward(self, observation: Any, action: tf.Tensor | None = None) -> tf.Tensor:
        """The learned reward alone, [N], without the shaping."""
        actions = [self._head().encode(action)] if self.reward_reads_action else []
        return self._reward([self.encoder(observation)], actions)


def _packed(parts: list[Any]) -> Any:
    return tuple(parts) if len(parts) > 1 else parts[0]
