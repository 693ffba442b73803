"""Chooses the episodes that a run's alarm takes for familiar, and fits it to them."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfgail.config.settings import SeedStream, Settings
from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import Episode
from tfgail.evaluation.episodes import play_task
from tfgail.evaluation.replay import leading_steps
from tfgail.export.alarm import Alarm, fit_alarm
from tfgail.policies.py_policies import as_py_policy
from tfgail.training.components import Components

_PLAYED_EPISODES, _MAX_PLAYED_BYTES = 20, 500_000_000
_DRAFT_EPISODES, _DRAFT_STEPS = 2, 10


class FittedAlarm(NamedTuple):
    """An alarm, or None if there was nothing to fit it to, and the simulator steps that it took."""

    alarm: Alarm | None
    env_steps: int = 0


def run_alarm(settings: Settings, components: Components, *, may_play: bool) -> FittedAlarm:
    """Fits the alarm to the recordings.

    A policy that was trained in the simulator knows the states that it reaches there, and may have
    no recordings at all. So some of its own episodes are added, whatever their rewards.
    """
    recorded, is_online = components.task.demonstrations, components.feed.online
    played = _played(settings, components) if is_online and may_play else None
    familiar = played or recorded
    if recorded and played:
        # The actions are left out, since the recordings may have none.
        both = (*recorded.episodes, *played.episodes)
        states = [Episode(x.observations, None, stride=x.stride) for x in both]
        familiar = with_episodes(recorded, states)
    alarm = familiar and _fitted(familiar, components)
    return FittedAlarm(alarm, played.num_steps if played else 0)


def draft_alarm(components: Components) -> Alarm | None:
    """Returns an alarm of the final one's form from a few steps, to try the export with."""
    recorded = components.task.demonstrations
    return recorded and _fitted(leading_steps(recorded, _DRAFT_EPISODES, _DRAFT_STEPS), components)


def _fitted(episodes: Demonstrations, components: Components) -> Alarm | None:
    task, is_clone = components.task, not components.feed.online
    return fit_alarm(episodes, task.observation_spec, task.action_spec, checks_actions=is_clone)


def _played(settings: Settings, components: Components) -> Demonstrations | None:
    """A simulator whose steps are counted, or that may be a real machine, is left in peace."""
    task, count = components.task, min(components.schedule.final_episodes, _PLAYED_EPISODES)
    if not (task.source and count) or task.source.is_single or settings.length.step_budget:
        return None
    leaves = tf.nest.flatten(task.observation_spec)
    step_bytes = sum(specs.size(x) * specs.numpy_dtype(x).itemsize for x in leaves)
    count = int(np.clip(_MAX_PLAYED_BYTES // (step_bytes * task.horizon), 1, count))
    # The final measurement and the contest have the first two seeds of this stream.
    seed = settings.run.seed_for(SeedStream.REPORT, 2)
    return play_task(task, as_py_policy(components.agent.policy, seed), count, seed)
