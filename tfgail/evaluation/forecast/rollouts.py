"""Plays a policy in the task's simulator, or else in a learned one, and judges its episodes."""

import functools
from typing import Any

import numpy as np
from tf_agents.policies.py_policy import PyPolicy

from tfgail.core.demonstrations import Demonstrations, has_actions
from tfgail.envs.task import Task
from tfgail.evaluation.forecast.learned_simulator import LearnedSimulator
from tfgail.evaluation.forecast.progress import Outcomes, ProgressJudge
from tfgail.evaluation.forecast.states import RecordedStates, numbers_of
from tfgail.evaluation.measurement import evaluate_policy

# With fewer steps than this, the recordings cannot even be cross-validated.
_MIN_STEPS = 50
# People go on recording for a moment after a simulator would have ended the episode.
_NEAR_THE_GOAL = 0.9
_MOST = 0.5
# A model that is learned from this many episodes is half believed.
_HALF_COVERING = 5


class Rollouts:
    """Judges policies by their progress. It reads no reward and no flag of success.

    Args:
        task: A task for which `are_possible` holds.
        in_simulator: Whether to play in the task's own simulator.

    Attributes:
        name: Where the episodes are played, for the summary.
        env_steps: The number of steps that the task's own simulator has taken.
    """

    def __init__(self, task: Task, *, in_simulator: bool) -> None:
        assert task.demonstrations is not None
        self._task, self._demonstrations = task, task.demonstrations
        self._in_simulator, self.env_steps = in_simulator, 0
        self.name = "simulator" if in_simulator else "learned model"
        self._states = RecordedStates(task.demonstrations)
        self._judge = ProgressJudge(self._states)

    @staticmethod
    def are_possible(task: Task) -> bool:
        """Returns whether the task has demonstrations of successive states that can be compared."""
        recorded = task.demonstrations
        return (
            recorded is not None
            and has_actions(recorded)
            and recorded.num_steps - len(recorded) >= _MIN_STEPS
            and all(episode.stride == 1 for episode in recorded.episodes)
            and RecordedStates.can_describe(recorded, task.observation_spec)
        )

    def __call__(self, policy: PyPolicy, episodes: int, seed: int) -> Outcomes:
        """Plays episodes, whose starts depend on the seed alone."""
        task, steps = self._task, self._judge.steps
        if not self._in_simulator:
            outcomes = self._judge(self._learned.play(policy, episodes, steps, seed))
            return outcomes._replace(likeness=outcomes.likeness * self._coverage)
        seeds, steps = range(seed, seed + episodes), min(steps, task.horizon)
        played = evaluate_policy(policy, task.make_gymnasium, seeds, steps, task.workers).episodes
        self.env_steps += played.num_steps
        return self.outcomes_of(played)

    def outcomes_of(self, played: Demonstrations) -> Outcomes:
        """Judges episodes of the task's simulator, which may end them at the goal or in a fall."""
        progress, completed, left, likeness = self._judge(
            [numbers_of(episode.observations) for episode in played.episodes]
        )
        ended = np.array([episode.terminated for episode in played.episodes])
        if self._judge.has_goal:
            completed |= ended & ~left & (progress > _NEAR_THE_GOAL)
            return Outcomes(
                np.maximum(progress, completed), completed, (left | ended) & ~completed, likeness
            )
        lasted = np.array(list(map(len, played.episodes))) / self._judge.steps
        fell = ended & (lasted < 1)
        return Outcomes(
            progress * np.where(fell, lasted, 1), completed & ~fell, left | fell, likeness
        )

    def blames_the_model(self, outcomes: Outcomes) -> bool:
        """Returns whether most episodes leave the recordings, and the recorded actions do too."""
        if self._in_simulator or outcomes.left.mean() < _MOST:
            return False
        replayed = self._learned.replay(len(outcomes.left), self._judge.steps)
        return bool(self._judge(replayed).left.mean() > _MOST)

    def describe(self) -> dict[str, Any]:
        """Returns the summary's entries about the task that was judged."""
        return {"has_goal": bool(self._judge.has_goal), "examples": self._judge.examples}

    @property
    def _coverage(self) -> float:
        """The model's starts lie among the recorded ones, and a few of those cover little."""
        has_goal, count = self._judge.has_goal, len(self._demonstrations)
        return 1 / (1 + (_HALF_COVERING / count) ** 2) if has_goal else 1.0

    @functools.cached_property
    def _learned(self) -> LearnedSimulator:
        return LearnedSimulator(self._demonstrations, self._states, self._task.observation_spec)
