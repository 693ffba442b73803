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
    """The environment steps in what `collect` returned."""
    return int(is_step(rollout.step_type[:, :-1]).sum())


def collect(
    env: Environment, player: Player, steps: int, clock: Clock, *, until_all_end: bool = False
) -> Trajectory:
    """Takes `steps` steps from where `env` stands, and returns [B, steps + 1] frames.

    The extra frame holds the observation to bootstrap from, with an action that was drawn but not
    taken. The next call starts from that observation. With `until_all_end`, it stops sooner once
    every row has ended an episode.
    """
    start, simulating = time.perf_counter(), 0.0
    player.refresh()
    seen, actions = [env.current_time_step()], []
    ended = np.zeros(len(seen[0].step_type), bool)
    for _ in range(steps):
        actions.append(player.act(seen[-1]))
        before = time.perf_counter()
        seen.append(env.step(actions[-1]))
        simulating += time.perf_counter() - before
        if until_all_end and (ended := ended | (seen[-1].step_type == LAST)).all():
            break
    actions.append(player.act(seen[-1], remember=False))

    now = TimeStep(*(stack_in_time(list(field)) for field in zip(*seen, strict=True)))
    action = stack_in_time(actions)
    going_on = np.where(now.step_type[:, -1:] == LAST, FIRST, MID).astype(np.int32)
    rollout = Trajectory(
        step_type=now.step_type,
        observation=now.observation,
        action=action,
        policy_info=player.info(now.observation, action),
        next_step_type=np.hstack([now.step_type[:, 1:], going_on]),
        reward=np.pad(now.reward[:, 1:], [(0, 0), (0, 1)]),
        discount=np.pad(now.discount[:, 1:], [(0, 0), (0, 1)], constant_values=1),
    )
    clock.seconds["simulate"] += simulating
    clock.seconds["act"] += time.perf_counter() - start - simulating
    return rollout
