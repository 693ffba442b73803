"""A flow head that proposes several plans, and plays the one that its critic values most."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.errors import check_integers, check_numbers
from tfgail.networks.goal_features import GoalFeatures
from tfgail.networks.heads.flow import FlowHead
from tfgail.networks.mlp import MLP

# This is a prime, so that successive plans get other sets of proposals for a long time.
_PROPOSAL_ROWS = 251
_TIE_BREAK = 1e-6
_RESIDUAL_LAYERS = (128, 128)
# The deviation of a sampled plan's offset, as a fraction of the greatest residual.
_EXPLORATION = 0.4


class SelectingFlowHead(FlowHead):
    """Takes the best of several plans by a critic over chunks (Li et al. 2025).

    The first proposal is the plan of a `FlowHead` with the same weights, and wins any tie. An
    untrained critic values all alike, so the head then acts as that one does.

    Once `uses_residual` is set, it no longer chooses. It adds a learned offset to the first
    proposal, of at most one deviation of the demonstrated actions.

    Args:
        spec: The tensor spec of the action.
        proposals: The number of plans that it compares.
        proposal_temperature: The standard deviation of the noise of all but the first, and of all
            when it samples.
        critic_layers: The widths of the critic's hidden layers.
        history: The number of frames that the context starts with.
        frame_size: The width of each of them.
        first_noise: The row of the fixed noise at which the first proposal starts each episode.
        **options: Those of `FlowHead`.

    Attributes:
        features: What the critic reads of the head's input.
        critic: Gives the logit of the discounted chance of success; see `logits`.
        residual: Gives the offset; see `offsets`.
        uses_residual: A variable that is 0 or 1.
        played_steps: The number of a plan's steps that are played.
        outline_size: The width of what `outline` returns.
    """

    def __init__(
        self,
        spec: Any,
        *,
        proposals: int,
        proposal_temperature: float,
        critic_layers: Sequence[int],
        history: int = 1,
        frame_size: int = 0,
        first_noise: int = 0,
        **options: Any,
    ) -> None:
        check_integers(2, proposals=proposals)
        check_numbers(0, proposal_temperature=proposal_temperature)
        super().__init__(spec, **options)
        self.drawing.change(self.drawing.temperature, first_noise)
        self._count, self._spread = proposals, proposal_temperature
        self.played_steps = self.queue_options.chunk_steps
        self.features = GoalFeatures(self.size, history, frame_size)
        judged = self.played_steps * self.scaler.width
        self.critic = zero_network(self.features.size + judged, critic_layers)
        self._halves = [x for x in np.array_split(np.arange(self.played_steps), 2) if len(x)]
        self.outline_size = len(self._halves) * self.scaler.width
        inputs = self.features.size + self.outline_size
        self.residual = zero_network(inputs, _RESIDUAL_LAYERS, self.codec.width)
        self.uses_residual = tf.Variable(0.0, trainable=False, name="uses_residual")
        noise = tf.random.normal([_PROPOSAL_ROWS, self._numbers])
        self._proposal_table = tf.Variable(noise, trainable=False, name="proposal_table")

    def stored_parts(self) -> dict[str, Any]:
        added = {"features": self.features, "critic": self.critic}
        added |= {"residual": self.residual, "uses_residual": self.uses_residual}
        return super().stored_parts() | added | {"proposal_noise": self._proposal_table}

    @property
    def flow_variables(self) -> list[tf.Variable]:
        """The variables that `plan_loss` trains."""
        return list(self._network.trainable_variables)

    def logits(self, output: tf.Tensor, plans: tf.Tensor) -> tf.Tensor:
        """Values each row's plan, [N, chunk_size, width], by the steps of it that are played."""
        played = self._scaled(output, plans)[:, : self.played_steps * self.scaler.width]
        return self.critic(tf.concat([self.features(output), played], -1))[:, 0]

    def outline(self, output: tf.Tensor, plans: tf.Tensor) -> tf.Tensor:
        """Returns the mean standardised action in each half of the steps that are played."""
        steps = tf.reshape(self._scaled(output, plans), [-1, self.chunk_size, self.scaler.width])
        return tf.concat([tf.reduce_mean(steps[:, x[0] : x[-1] + 1], 1) for x in self._halves], -1)

    def offsets(self, output: tf.Tensor, plans: tf.Tensor) -> tf.Tensor:
        """Returns the residual of each row's plan, [N, width], from -1 to 1."""
        inputs = tf.concat([self.features(output), self.outline(output, plans)], -1)
        return tf.tanh(self.residual(inputs))

    def moved(self, plans: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        """Adds each row's offset to every step of its plan, within the action's bounds."""
        moved = plans + (offsets * self.scaler.spreads(self.played_steps))[:, None]
        return self.codec.clip(moved)

    def proposal(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Draws one plan from the flow, with no choice and no residual."""
        shape = [tf.shape(output)[0], self._numbers]
        return self._generate(output, self._spread * tf.random.stateless_normal(shape, seed))

    def plan(self, output: tf.Tensor, index: tf.Tensor | None = None) -> tf.Tensor:
        if index is None:
            index = tf.zeros(tf.shape(output)[:1], tf.int32)
        others = self._count - 1
        rows = (others * index[:, None] + np.arange(others, dtype=np.int32)) % _PROPOSAL_ROWS
        first = self.drawing(self._noise_table, index)[:, None]
        noises = tf.concat([first, self._spread * tf.gather(self._proposal_table, rows)], 1)
        best = self._best(output, noises)
        return self.moved(best, self.offsets(output, best))

    def sample_plan(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        shape = [tf.shape(output)[0], self._count, self._numbers]
        best = self._best(output, self._spread * tf.random.stateless_normal(shape, seed))
        noise = tf.random.stateless_normal([shape[0], self.codec.width], -1 - seed)
        offsets = self.offsets(output, best) + self.uses_residual * _EXPLORATION * noise
        return self.moved(best, offsets)

    def _scaled(self, output: tf.Tensor, plans: tf.Tensor) -> tf.Tensor:
        return self.scaler.encode(plans, self._split(output)[1])

    def _best(self, output: tf.Tensor, noises: tf.Tensor) -> tf.Tensor:
        count = self._count
        output = tf.reshape(tf.tile(output, [1, count]), [-1, output.shape[1]])
        plans = self._generate(output, tf.reshape(noises, [-1, self._numbers]))
        logits = (1 - self.uses_residual) * tf.reshape(self.logits(output, plans), [-1, count])
        best = tf.argmax(logits - _TIE_BREAK * np.arange(count, dtype=np.float32), 1, tf.int32)
        return tf.gather(plans, count * tf.range(tf.shape(best)[0]) + best)


def zero_network(inputs: int, layers: Sequence[int], outputs: int = 1) -> MLP:
    """Returns a network whose outputs are 0 until it is trained."""
    options: dict[str, Any] = {"activation": "relu", "orthogonal": False, "layer_norm": True}
    return MLP(inputs, layers, outputs, output_gain=0.0, **options)
