"""Frees a policy whose greedy choices go round in a loop from a few of the starts.

Training samples its actions, and so leaves a near tie wherever a second try is all that it costs.
The greedy policy takes the wrong side of that tie for ever.
"""

import math

import numpy as np
import tensorflow as tf
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.policies.tf_policy import TFPolicy

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import LOGGER
from tfgail.core.traits import Traits
from tfgail.envs.task import Task
from tfgail.evaluation.distance import StateDistance
from tfgail.evaluation.episodes import mean_duration, play_task
from tfgail.evaluation.evaluators import default_num_episodes
from tfgail.evaluation.forecast.contest import ways_to_draw
from tfgail.evaluation.forecast.replayed import Replayed
from tfgail.policies.fixed_noise import with_fixed_noise
from tfgail.policies.py_policies import BatchedPyPolicy, as_py_policy

# The recordings show a task that ends if at least this fraction of them terminate.
_MOSTLY = 0.9
# Drawing must finish more episodes by this many standard errors, which is a sign test at 5%.
_STANDARD_ERRORS = 1.645


def drawing_if_it_loops(
    policy: TFPolicy, task: Task, traits: Traits, max_steps: int, seed: int
) -> tuple[TFPolicy | None, int]:
    """Tries drawn choices against greedy ones on the same starts, if some greedy episodes drag on.

    Args:
        policy: The agent's greedy policy, which must not play chunks.
        task: A task with a simulator, and with demonstrations that have actions.
        traits: The agent's traits.
        max_steps: About the most steps that the greedy policy plays.
        seed: The first episode's seed.

    Returns:
        The policy that draws, if it finishes clearly more often and is nearer the expert, or else
        None; and the steps that the simulator took.
    """
    recorded = task.demonstrations
    assert recorded is not None
    count = default_num_episodes(task, max_steps)
    if (
        all(map(specs.is_continuous, tf.nest.flatten(task.action_spec)))
        or _finished([recorded]).mean() < _MOSTLY
        or count * mean_duration(recorded) > max_steps
    ):
        return None, 0

    def play(player: PyPolicy, batch: int) -> Demonstrations:
        return play_task(task, player, count, seed + batch * count)

    greedy, before = as_py_policy(policy, seed), list[Demonstrations]()
    while _steps(before) < max_steps:
        before.append(play(greedy, len(before)))
    if (~_finished(before)).sum() < _STANDARD_ERRORS**2:
        return None, _steps(before)
    drawing = with_fixed_noise(policy, *Replayed.of(greedy, recorded))
    drawing.change_acting(acting := ways_to_draw(has_numbers=False)[1])
    player = BatchedPyPolicy(drawing)
    after = [play(player, batch) for batch in range(len(before))]
    gains, distance = (
        _finished(after) - _finished(before).astype(int),
        StateDistance.of(task, traits),
    )
    is_clear = gains.sum() > _STANDARD_ERRORS * math.sqrt(np.abs(gains).sum())
    # A crash ends an episode too.
    if not is_clear or sum(map(distance, after)) >= sum(map(distance, before)):
        return None, _steps(before + after)
    LOGGER.info(
        "Of %d episodes, %d never finish with greedy actions, and %d with actions %s, which are "
        "exported. tfgail.train.contest = False exports the greedy ones.",
        *(len(gains), (~_finished(before)).sum(), (~_finished(after)).sum(), acting),
    )
    return drawing, _steps(before + after)


def _finished(batches: list[Demonstrations]) -> np.ndarray:
    return np.array([episode.terminated for batch in batches for episode in batch.episodes], bool)


def _steps(batches: list[Demonstrations]) -> int:
    return sum(batch.num_steps for batch in batches)
