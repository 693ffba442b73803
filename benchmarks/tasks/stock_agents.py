"""TF-Agents' own agents, under gin names that `tfgail.train.generator` accepts."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOClipAgent, SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork

LAYERS = (64, 64)


def _own_counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)


@gin.configurable
def stock_ppo(time_step_spec: Any, action_spec: Any) -> PPOClipAgent:
    style = {"fc_layer_params": LAYERS, "activation_fn": tf.tanh}
    return PPOClipAgent(
        time_step_spec,
        action_spec,
        tf.keras.optimizers.legacy.Adam(2e-3),
        ActorDistributionNetwork(time_step_spec.observation, action_spec, **style),
        ValueNetwork(time_step_spec.observation, **style),
        importance_ratio_clipping=0.2,
        use_gae=True,
        use_td_lambda_return=True,
        num_epochs=15,
        train_step_counter=_own_counter(),
    )


@gin.configurable
def stock_dqn(time_step_spec: Any, action_spec: Any, n_step: int = 3) -> DqnAgent:
    return DqnAgent(
        time_step_spec,
        action_spec,
        QNetwork(time_step_spec.observation, action_spec, fc_layer_params=LAYERS),
        tf.keras.optimizers.legacy.Adam(1e-3),
        n_step_update=n_step,
        gamma=0.99,
        target_update_tau=0.01,
        train_step_counter=_own_counter(),
    )


@gin.configurable
def stock_sac(time_step_spec: Any, action_spec: Any) -> SacAgent:
    actor = ActorDistributionNetwork(
        time_step_spec.observation,
        action_spec,
        fc_layer_params=LAYERS,
        continuous_projection_net=TanhNormalProjectionNetwork,
    )
    return SacAgent(
        time_step_spec,
        action_spec,
        CriticNetwork((time_step_spec.observation, action_spec), joint_fc_layer_params=LAYERS),
        actor,
        *(tf.keras.optimizers.legacy.Adam(1e-3) for _ in range(3)),
        gamma=0.99,
        target_update_tau=0.01,
        train_step_counter=_own_counter(),
    )
