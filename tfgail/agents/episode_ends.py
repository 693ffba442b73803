"""Makes TF-Agents' own agents treat the ends of episodes as `core.ends` defines them.

Their PPO takes a time limit for a termination, their DQN sums n-step returns across one, and their
DDPG, TD3, SAC and categorical DQN learn from the frame that spans two episodes.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.utils.value_ops import discounted_return

from tfgail.agents.experience import Experience
from tfgail.agents.stock import ppo_estimator_of, traits_of
from tfgail.core import ends

_LEARN_FROM_BOUNDARIES = agents.CategoricalDqnAgent, agents.Td3Agent, agents.SacAgent


def call_with_true_ends(
    agent: TFAgent, method: Callable[..., LossInfo], experience: Experience, weights: Any
) -> LossInfo:
    """Calls `method`, the agent's `train` or `loss`. Other agents get their arguments as given."""
    if isinstance(agent, agents.DqnAgent) and (agent.train_sequence_length or 0) > 2:
        experience = _within_one_episode(experience, traits_of(agent).discount_factor)
    if isinstance(agent, (*_LEARN_FROM_BOUNDARIES, agents.DdpgAgent)):
        is_real = _real_rows(experience, by_first=isinstance(agent, agents.DqnAgent))
        leave_out = _without_rows if isinstance(agent, agents.DdpgAgent) else _with_zero_weights
        experience, weights = leave_out(experience, weights, is_real)
    with bootstrapping(agent):
        return method(experience, weights=weights)


@contextlib.contextmanager
def bootstrapping(agent: TFAgent) -> Iterator[None]:
    """Within the block, a stock PPO bootstraps from the state at a time limit or a rollout's end.

    Adding that value to the reward would not do, since PPO rescales and clips its rewards.
    """
    if not isinstance(agent, agents.PPOAgent):
        yield
        return
    name, own = "compute_return_and_advantage", vars(agent)
    earlier = {name: own[name]} if name in own else {}
    own[name] = functools.partial(_returns_and_advantages, agent, getattr(agent, name))
    try:
        yield
    finally:
        del own[name]
        own.update(earlier)


def _returns_and_advantages(
    agent: TFAgent, compute: Callable[..., Any], next_time_steps: TimeStep, value_preds: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Both are linear in the values that they bootstrap from, so the missing ones are added."""
    returns, advantages = compute(next_time_steps, value_preds)
    gae_lambda, has_lambda_returns = ppo_estimator_of(agent)
    discounts = traits_of(agent).discount_factor * next_time_steps.discount
    is_end = next_time_steps.step_type == ends.LAST
    missing = tf.where(is_end, discounts * value_preds[:, 1:], 0.0)
    going_on = tf.where(is_end, 0.0, discounts)
    in_returns = discounted_return(missing, going_on, time_major=False)
    if gae_lambda is None:
        return returns + in_returns, advantages + in_returns
    # Its GAE also ends a rollout with the value of the last state but one.
    final = going_on[:, -1:] * (value_preds[:, -1:] - value_preds[:, -2:-1])
    missing = tf.concat([missing[:, :-1], missing[:, -1:] + final], 1)
    in_advantages = discounted_return(missing, gae_lambda * going_on, time_major=False)
    return returns + (
        in_advantages if has_lambda_returns else in_returns
    ), advantages + in_advantages


def _within_one_episode(experience: Experience, gamma: float) -> Experience:
    """Ends each n-step window at its episode's last state, with the discount of the steps to it."""
    if not isinstance(experience, Trajectory):
        return experience
    is_boundary = tf.cast(~ends.is_step(tf.convert_to_tensor(experience.step_type)), tf.int32)
    is_over = tf.cumsum(is_boundary, 1) > 0
    last = tf.reduce_sum(tf.cast(~is_over, tf.int32), 1, keepdims=True)
    times = tf.minimum(tf.range(tf.shape(is_over)[1]), last)
    held = tf.nest.map_structure(
        lambda x: tf.ensure_shape(tf.gather(x, times, batch_dims=1), x.shape), experience
    )
    # The agent discounts by gamma for every frame, which these discounts undo.
    return held._replace(
        reward=tf.where(is_over, 0.0, held.reward),
        discount=tf.where(is_over, 1 / gamma if gamma else 1.0, held.discount),
    )


def _real_rows(experience: Experience, *, by_first: bool) -> tf.Tensor:
    """Returns whether each row has only real steps to learn from."""
    is_trajectory = isinstance(experience, Trajectory)
    step_type = experience.step_type[:, :-1] if is_trajectory else experience.time_step.step_type
    is_step = ends.is_step(tf.reshape(step_type, [tf.shape(step_type)[0], -1]))
    is_real = is_step[:, 0] if by_first else tf.reduce_all(is_step, 1)
    # A recurrent agent sums over a window. If every episode is shorter, it must still learn.
    return tf.where(tf.reduce_any(is_real), is_real, tf.reduce_any(is_step, 1))


def _with_zero_weights(experience: Experience, weights: Any, is_real: tf.Tensor) -> tuple[Any, Any]:
    """The loss becomes the mean over the real rows."""
    real = tf.cast(is_real, tf.float32)
    real = tf.math.divide_no_nan(real, tf.reduce_mean(real))
    if weights is None:
        return experience, real
    weights = tf.convert_to_tensor(weights, tf.float32)
    return experience, weights * (real[:, None] if weights.shape.rank == 2 else real)


def _without_rows(experience: Experience, weights: Any, is_real: tf.Tensor) -> tuple[Any, Any]:
    """DDPG multiplies a loss of shape [B, actions] by its weights, so rows are dropped instead."""
    has_any = tf.reduce_any(is_real)
    kept = tf.where(is_real | ~has_any)[:, 0]
    weights = tf.convert_to_tensor(1.0 if weights is None else weights, tf.float32)
    weights = tf.gather(weights, kept) if weights.shape.rank else weights
    rows = tf.nest.map_structure(lambda x: tf.gather(x, kept), experience)
    return rows, weights * tf.cast(has_any, tf.float32)
