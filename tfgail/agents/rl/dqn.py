"""Deep Q-learning (Mnih et al. 2015)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents import common
from tfgail.agents.arguments import documented
from tfgail.agents.gradient_updater import GradientUpdater, adam
from tfgail.agents.rl.off_policy import (
    Batch,
    OffPolicyAgent,
    OffPolicyConfig,
    WithTarget,
)
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory
from tfgail.networks.heads.categorical import QHead
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Splitter
from tfgail.ops.moments import weighted_mean
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import Sampling


class DQNLossInfo(NamedTuple):
    """`td_error` is [B], and sets the priorities of a prioritised replay."""

    td_loss: tf.Tensor
    td_error: tf.Tensor
    epsilon: tf.Tensor


@documented
class DQNAgent(OffPolicyAgent):
    """Learns the value of each of a few discrete actions. Cloning treats the values as logits.

    `train` takes one gradient step on a `Trajectory` of shape [B, train_sequence_length], which is
    n_step + 1 without memory. A return stops at the end of its episode, and bootstraps there if
    that is a time limit.

    Args:
        action_spec: The environment's action spec: one discrete action.
        q_layers: The widths of the hidden layers.
        double: Whether the online network picks the next action, and the target network values it
            (van Hasselt et al. 2016).
        dueling: Whether the built-in network splits values into the state's value and advantages
            (Wang et al. 2016).
        initial_epsilon: The probability of a random action at first.
        final_epsilon: The probability that it falls to, linearly.
        epsilon_decay_steps: The number of calls of `train` that this fall takes.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        bc_steps: int = 0,
        bc_weight: float = 0.0,
        q_layers: Sequence[int] = (64, 64),
        observation_fn: Callable[[Any], Any] | None = None,
        double: bool = True,
        dueling: bool = True,
        n_step: int = 5,
        initial_epsilon: float = 1.0,
        final_epsilon: float = 0.05,
        epsilon_decay_steps: int = 4000,
        learning_rate: float = 1e-3,
        optimizer: Any = None,
        discount_factor: float = 0.99,
        target_update_tau: float = 0.02,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
        bc_half_life: float | None = None,
        infer_actions: bool = False,
        sequence_length: int = 16,
        encoder: EncoderFactory | None = None,
        q_network: Any = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
    ) -> None:
        config = common.config_from(OffPolicyConfig, locals())
        check_numbers(0, 1, initial_epsilon=initial_epsilon, final_epsilon=final_epsilon)
        check_integers(1, epsilon_decay_steps=epsilon_decay_steps)
        check_limits(gradient_clipping=gradient_clipping)
        builder = config.builder(
            time_step_spec,
            action_spec,
            q_layers,
            head=Part("q_values", epsilon=initial_epsilon, dueling=dueling and q_network is None),
            network=q_network,
            network_name="q_network",
            splitter=observation_and_action_constraint_splitter,
        )
        network = WithTarget(builder.actor)
        actor = network.online
        if not isinstance(head := actor.head, QHead):
            raise UserError("q_network must give a tensor of values, and not a distribution.")
        collect_policy = ActingPolicy(time_step_spec, actor, Sampling())
        super().__init__(time_step_spec, config, [actor], collect_policy)
        self._network, self._head, self._double = network, head, double
        self._updater = GradientUpdater.of(
            optimizer or adam(learning_rate), [actor], gradient_clipping
        )
        self._epsilon_schedule = (initial_epsilon, final_epsilon, epsilon_decay_steps)

    def stored_parts(self) -> dict[str, Any]:
        parts = {"target": self._network.target, "optimizer": self._updater.optimizer}
        return super().stored_parts() | parts

    def _on_pretraining(self) -> None:
        self._network.update_target(1.0)

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        head, online = self._head, self._network.online
        next_values = self._network.target(*batch.later)
        best = tf.argmax(online(*batch.later) if self._double else next_values, -1)
        target = batch.td_target(tf.reduce_sum(tf.one_hot(best, head.classes) * next_values, -1))

        def objective() -> tuple[tf.Tensor, LossInfo]:
            values = online(*batch.now, training=apply)
            error = target - tf.reduce_sum(head.codec.encode(batch.action) * values, -1)
            # Huber's loss would slight the rare, large errors at terminations, and values drift up.
            td_loss = weighted_mean(tf.square(error), batch.weight)
            loss = td_loss + self._bc_term(online, batch, apply=apply)
            extra = DQNLossInfo(td_loss, batch.by_row(error), tf.identity(head.epsilon))
            return loss, LossInfo(loss, extra)

        loss_info = self._updater.step(objective, apply=apply)
        if apply:
            self._network.update_target(self._config.target_update_tau)
            head.epsilon.assign(common.linear_schedule(*self._epsilon_schedule, self._updates))
        return loss_info
