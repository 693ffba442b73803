"""Steps a batch of environments with a policy."""

import time

import numpy as np
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import FIRST, LAST, MID, is_step
from tfgail.envs.environment import Environment
from tfgail.policies.players import Player, stack_in_time
from tfgail.runtime.clock import Clock


def count_steps(rollout: Trajectory) -> int:
    """Returns the number of environment steps in a rollout from `collect`."""
    return int(is_step(rollout.step_type[:, :-1]).sum())


def collect(
    env: Environment, player: Player, steps: int, clock: Clock, *, until_all_end: bool = False
) -> Trajectory:
    """Takes `steps` steps from where `env` stands, and returns [B, steps + 1] frames.

    The extra frame holds the observation to bootstrap from, with an action that was drawn but not
    taken. The next call starts from that observation. With `until_all_end`, it stops sooner once
    every row has ended an episode.
    """
    start, env_seconds = time.perf_counter(), 0.0
    player.refresh()
    time_steps, actions = [env.current_time_step()], []
    ended = np.zeros(len(time_steps[0].step_type), bool)
    for _ in range(steps):
        actions.append(player.act(time_steps[-1]))
        before = time.perf_counter()
        time_steps.append(env.step(actions[-1]))
        env_seconds += time.perf_counter() - before
        if until_all_end and (ended := ended | (time_steps[-1].step_type == LAST)).all():
            break
    actions.append(player.act(time_steps[-1], remember=False))

    stacked = TimeStep(*(stack_in_time(list(field)) for field in zip(*time_steps, strict=True)))
    action = stack_in_time(actions)
    next_step_type = np.where(stacked.step_type[:, -1:] == LAST, FIRST, MID).astype(np.int32)
    rollout = Trajectory(
        step_type=stacked.step_type,
        observation=stacked.observation,
        action=action,
        policy_info=player.info(stacked.observation, action),
        next_step_type=np.hstack([stacked.step_type[:, 1:], next_step_type]),
        reward=np.pad(stacked.reward[:, 1:], [(0, 0), (0, 1)]),
        discount=np.pad(stacked.discount[:, 1:], [(0, 0), (0, 1)], constant_values=1),
    )
    clock.seconds["simulate"] += env_seconds
    clock.seconds["act"] += time.perf_counter() - start - env_seconds
    return rollout
