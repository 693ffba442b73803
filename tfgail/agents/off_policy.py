"""What the agents that learn from a replay share: n-step targets, and slowly following copies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import ActorAgent
from tfgail.agents.descent import compiled
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import LAST
from tfgail.core.errors import check_integers, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.mlp import MLP
from tfgail.ops import returns
from tfgail.ops.moments import weighted_mean


class Batch(NamedTuple):
    """[B, ...]. A step's target is `reward` + `discount` * the value of `later`."""

    features: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    later: tf.Tensor
    weight: tf.Tensor


class Followed(tf.Module):
    """A network, `online`, and the copy of it that follows slowly, `target`."""

    def __init__(self, online: MLP, target: MLP) -> None:
        super().__init__()
        self.online = online
        self.target = target
        self.follow(1.0)

    @classmethod
    def of(cls, make: Callable[[], MLP]) -> "Followed":
        return cls(make(), make())

    def follow(self, share: float) -> None:
        common.assign(self.target.variables, self.online.variables, share)


def lowest_value(
    critics: Sequence[MLP], features: tf.Tensor, action: tf.Tensor, *, training: bool = False
) -> tf.Tensor:
    both = tf.concat([features, action], -1)
    return tf.reduce_min([critic(both, training=training)[:, 0] for critic in critics], 0)


def critic_objective(
    critics: Sequence[MLP],
    batch: Batch,
    action: tf.Tensor,
    target: tf.Tensor,
    *,
    training: bool = False,
) -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
    """The critics' summed squared error, to descend and to report, and each step's mean error."""
    errors = [
        target - lowest_value([c], batch.features, action, training=training) for c in critics
    ]
    loss = weighted_mean(tf.add_n([tf.square(error) for error in errors]), batch.weight)
    return loss, (loss, tf.reduce_mean(errors, 0))


class OffPolicyAgent(ActorAgent):
    """`train` takes one gradient step on a `Trajectory` of shape [B, n_step + 1]."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actors: Sequence[Actor],
        collect_policy: TFPolicy,
        *,
        demonstrations: Demonstrations | None,
        bc_steps: int,
        bc_weight: float,
        n_step: int,
        discount_factor: float,
        target_update_tau: float,
        train_step_counter: tf.Variable | None,
    ) -> None:
        check_integers(1, n_step=n_step)
        check_numbers(0, 1, discount_factor=discount_factor, target_update_tau=target_update_tau)
        self._discount_factor = discount_factor
        self._tau = target_update_tau
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False, name="updates")
        self._compiled_step = compiled(self._step)
        super().__init__(
            time_step_spec,
            action_spec,
            actors,
            collect_policy,
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            train_sequence_length=n_step + 1,
            train_step_counter=train_step_counter,
        )

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        """Works out the losses and, with `apply`, descends them."""
        raise NotImplementedError

    def _train(self, experience: Trajectory, weights: Any) -> LossInfo:
        common.check_time_axis(self, experience, self.train_sequence_length)
        loss_info = self._compiled_step(experience, weights)
        self.train_step_counter.assign_add(1)
        return loss_info

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        common.check_time_axis(self, experience, self.train_sequence_length)
        return self._learn(self._batch(experience, weights), apply=False)

    def _step(self, experience: Trajectory, weights: Any) -> LossInfo:
        if self._expert is None:
            first = tf.nest.map_structure(lambda x: x[:, 0], experience.observation)
            self._actor.encoder.update(
                first, common.frame_weights(experience.step_type, weights)[:, 0]
            )
        self._updates.assign_add(1)
        return self._learn(self._batch(experience, weights), apply=True)

    def _batch(self, experience: Trajectory, weights: Any) -> Batch:
        reward, discount, steps = returns.n_step(
            experience.reward[:, :-1],
            self._discount_factor * experience.discount[:, :-1],
            experience.next_step_type[:, :-1] == LAST,
        )
        first = tf.nest.map_structure(lambda x: x[:, 0], experience.observation)
        later = tf.nest.map_structure(
            lambda x: tf.gather(x, steps, batch_dims=1), experience.observation
        )
        return Batch(
            self._actor.encoder(first),
            self._actor.head.encode(experience.action[:, 0]),
            reward,
            discount,
            self._actor.encoder(later),
            common.frame_weights(experience.step_type, weights)[:, 0],
        )

    def _bc_term(self, actor: Actor, batch: Batch, *, apply: bool) -> tf.Tensor:
        drawn = self._expert_indices(tf.shape(batch.weight)) if apply and self._bc_weight else None
        return self._bc_weight * self._bc_loss(actor, drawn)

    def _noise(self, batch: Batch, *, apply: bool) -> tf.Tensor:
        """Standard normal noise in the shape of the actions; `loss` leaves the stream alone."""
        shape = tf.shape(batch.action)
        return self._random.normal(shape) if apply else tf.random.stateless_normal(shape, [0, 0])
