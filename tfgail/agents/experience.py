"""Removes the rewards from a generator's experience, and inserts others."""

from typing import TypeAlias

import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory, Transition

from tfgail.core import ends
from tfgail.core.errors import UserError
from tfgail.core.transitions import Transitions

Experience: TypeAlias = Trajectory | Transition


def without_rewards(experience: Experience, *, paired: bool) -> tuple[Transitions, tf.Tensor]:
    """Returns the steps, with their next observations if `paired`, and each one's step type.

    Time is a trajectory's second axis. When paired, its last frame has no next observation, and
    so counts as a boundary.
    """
    if isinstance(experience, Transition):
        now, action, later = experience[0], experience[1].action, experience[2]
        terminated = ends.is_termination(later.step_type, later.discount)
        steps = Transitions(
            now.observation, action, terminated, later.observation if paired else ()
        )
        return steps, tf.convert_to_tensor(now.step_type)
    if not isinstance(experience, Trajectory):
        raise UserError(
            f"Experience must be a Trajectory or a Transition, not a {type(experience).__name__}."
        )
    terminated = ends.is_termination(experience.next_step_type, experience.discount)
    steps = Transitions(experience.observation, experience.action, terminated)
    step_type = tf.convert_to_tensor(experience.step_type)
    if not paired:
        return steps, step_type
    if step_type.shape.rank < 2:
        raise UserError("A discriminator that reads the next state needs [B, T] experience.")
    following = tf.nest.map_structure(
        lambda x: tf.concat([x[:, 1:], x[:, -1:]], 1), steps.observation
    )
    step_type = tf.concat([step_type[:, :-1], tf.zeros_like(step_type[:, -1:]) + ends.LAST], 1)
    return steps._replace(next_observation=following), step_type


def rewards_of(experience: Experience) -> tf.Tensor:
    """Returns the environment's reward for each step."""
    is_trajectory = isinstance(experience, Trajectory)
    return tf.convert_to_tensor((experience if is_trajectory else experience[2]).reward)


def with_rewards(experience: Experience, rewards: tf.Tensor) -> Experience:
    if isinstance(experience, Trajectory):
        return experience._replace(reward=rewards)
    return experience._replace(
        time_step=experience.time_step._replace(reward=tf.zeros_like(rewards)),
        next_time_step=experience.next_time_step._replace(reward=rewards),
    )
