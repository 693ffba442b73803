"""Learns an offset to a flow's plans, where choosing among them does not lead to success."""

from typing import Any

import tensorflow as tf

from tfgail.agents.gradient_updater import GradientUpdater, adam
from tfgail.agents.random_stream import RandomStream
from tfgail.agents.rl.off_policy import soft_update
from tfgail.agents.rl.success_replay import SuccessReplay, column, in_blocks, repeat
from tfgail.networks.heads.selecting_flow import SelectingFlowHead, zero_network
from tfgail.ops import success
from tfgail.storage.names import Module

_LAYERS, _CRITICS = (128, 128), 2
_CRITIC_RATE, _ACTOR_RATE, _TARGET_RATE = 1e-3, 3e-4, 0.02
# A quarter of each batch comes from successful episodes, however rare those are.
_ANY_ROWS, _SUCCESSFUL_ROWS = 192, 64
_CRITIC_WARMUP_STEPS = 1000
# A whole offset of one number must raise the log of the discounted chance of success this much.
_OFFSET_COST = 0.05
_TARGET_NOISE = 0.1


class PlanResidual(Module):
    """Trains a head's `residual` by a deterministic policy gradient, with the flow frozen.

    The critics value the actions that were taken, and not their offset from a plan (Ankile et al.
    2025). So the chunk that starts at any step of any episode is an example, and that includes the
    demonstrations and all that was played before.

    Args:
        head: The head.
        replay: The episodes.
        random: The source of the batches and the noise.
    """

    def __init__(
        self, head: SelectingFlowHead, replay: SuccessReplay, random: RandomStream
    ) -> None:
        super().__init__()
        self._head, self._replay, self._random = head, replay, random
        inputs = head.features.size + head.outline_size
        self._critics, self._targets = (
            [zero_network(inputs, _LAYERS) for _ in range(_CRITICS)] for _ in range(2)
        )
        self._follow(1.0)
        # What the flow proposes at each of the replay's frames. Drawing it anew is too slow.
        self._proposed = column("proposed", head.chunk_size, head.codec.width)
        parameters = [x.parameters for x in self._critics]
        self._critic_updater = GradientUpdater(adam(_CRITIC_RATE), parameters)
        self._actor_updater = GradientUpdater(adam(_ACTOR_RATE), [head.residual.parameters])

    def stored_parts(self) -> dict[str, Any]:
        return {
            "critics": self._critics,
            "targets": self._targets,
            "proposed": self._proposed,
            "critic_optimizer": self._critic_updater.optimizer,
            "actor_optimizer": self._actor_updater.optimizer,
        }

    def keep_up(self, added: tf.Tensor) -> None:
        """Takes the outputs that the replay has just stored, or at the first call all of them."""
        # The policy may have come with a residual, from an earlier run.
        is_first = (self._head.uses_residual == 0) | (tf.size(self._proposed) == 0)
        output = tf.cond(is_first, lambda: self._replay.frames.output + 0, lambda: added)
        self._proposed.assign(self._proposed[: tf.where(is_first, 0, self._replay.capacity)])
        plans = in_blocks(lambda x: self._head.proposal(x, self._random.seed()), output)
        self._replay.append(self._proposed, plans)
        self._head.uses_residual.assign(1.0)

    def learn(self, gamma: float, steps: tf.Tensor) -> tf.Tensor:
        """Takes that many gradient steps, after a new critic's own, and returns its last loss."""
        replay, frames, played = self._replay, self._replay.frames, self._head.played_steps
        left = frames.steps_left + 0
        outcome = tf.gather(frames.outcome, tf.range(tf.size(left)) + left)
        # A chunk that a time limit cut short says nothing of its remaining actions.
        is_whole = (left >= played) | ((left > 0) & (outcome >= 0))
        pools = [
            (tf.cast(tf.where(among)[:, 0], tf.int32), count)
            for among, count in (
                (is_whole, _ANY_ROWS),
                (is_whole & (outcome > 0), _SUCCESSFUL_ROWS),
            )
        ]

        def batch() -> tuple[tf.Tensor, ...]:
            drawn = [tf.gather(x, self._random.indices([count], tf.size(x))) for x, count in pools]
            rows = tf.concat(drawn, 0)
            taken = tf.minimum(tf.gather(left, rows), played)
            later = [tf.gather(x, rows + taken) for x in (frames.output, self._proposed)]
            return (
                *replay.chunks(rows)[:2],
                tf.gather(self._proposed, rows),
                *later,
                tf.gather(frames.outcome, rows + taken),
                gamma ** tf.cast(taken, tf.float32),
            )

        warmup = _CRITIC_WARMUP_STEPS - tf.cast(self._critic_updater.optimizer.iterations, tf.int32)
        return repeat(self._step, batch, steps + tf.maximum(warmup, 0))

    def _step(
        self,
        output: tf.Tensor,
        taken: tf.Tensor,
        proposed: tf.Tensor,
        next_output: tf.Tensor,
        next_proposed: tf.Tensor,
        outcome: tf.Tensor,
        discount: tf.Tensor,
    ) -> tf.Tensor:
        head, offsets = self._head, self._head.offsets(next_output, next_proposed)
        offsets += _TARGET_NOISE * tf.random.stateless_normal(offsets.shape, self._random.seed())
        logits = self._logits(self._targets, next_output, head.moved(next_proposed, offsets))
        wanted = discount * tf.where(outcome < 0, tf.reduce_mean(tf.sigmoid(logits), 0), outcome)

        def critic_objective() -> tuple[tf.Tensor, tf.Tensor]:
            logits = self._logits(self._critics, output, taken)
            errors = tf.nn.sigmoid_cross_entropy_with_logits(tf.stack([wanted] * _CRITICS), logits)
            return 2 * (tf.reduce_mean(errors),)

        def actor_objective() -> tuple[tf.Tensor, tuple[()]]:
            seen, plans = output[::2], proposed[::2]
            offsets = head.offsets(seen, plans)
            logits = self._logits(self._critics, seen, head.moved(plans, offsets))
            cost = _OFFSET_COST * tf.reduce_sum(tf.square(offsets), -1)
            is_ready = self._critic_updater.optimizer.iterations > _CRITIC_WARMUP_STEPS
            loss = tf.reduce_mean(cost - tf.math.log_sigmoid(logits))
            return tf.cast(is_ready, tf.float32) * loss, ()

        loss = self._critic_updater.step(critic_objective)
        self._actor_updater.step(actor_objective)
        self._follow(_TARGET_RATE)
        return loss

    def _logits(self, critics: list[Any], output: tf.Tensor, plans: tf.Tensor) -> tf.Tensor:
        """Returns each critic's logits of the discounted chance of success, [critics, N]."""
        inputs = tf.concat([self._head.features(output), self._head.outline(output, plans)], -1)
        return tf.stack([critic(inputs)[:, 0] for critic in critics]) + success.PRIOR_LOGIT

    def _follow(self, rate: float) -> None:
        for target, critic in zip(self._targets, self._critics, strict=True):
            soft_update(target, critic, rate)
