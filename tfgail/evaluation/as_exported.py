"""Makes a candidate act as its export would, which draws its actions if greedy ones freeze."""

import functools
import hashlib

from tf_agents.policies.py_policy import PyPolicy
from tf_agents.policies.tf_policy import TFPolicy

from tfgail.core.acting import Acting
from tfgail.core.demonstrations import Demonstrations
from tfgail.envs.task import Task
from tfgail.evaluation.episodes import mean_duration
from tfgail.evaluation.forecast import contest
from tfgail.evaluation.forecast.progress import Outcomes
from tfgail.evaluation.forecast.replayed import Replayed
from tfgail.evaluation.forecast.rollouts import Rollouts
from tfgail.policies.fixed_noise import with_fixed_noise
from tfgail.policies.py_policies import BatchedPyPolicy

# A candidate's contest has this fraction of the episodes of the export's, and so about this many.
_FRACTION, _EPISODES = 1 / 8, 40


class AsExported:
    """Holds a short form of the export's contest for each candidate.

    Args:
        policy: The agent's greedy policy, which must not play chunks.
        task: The environment.
        recorded: The demonstrations, with their actions.
        max_steps: The simulator's steps that a contest may take. If they are too few, a candidate
            draws its actions only if the recordings show that it waits too much.
        seed: The first episode's seed.
    """

    def __init__(
        self, policy: TFPolicy, task: Task, recorded: Demonstrations, max_steps: int, seed: int
    ) -> None:
        self._policy, self._task, self._recorded, self._seed = policy, task, recorded, seed
        length = min(2 * mean_duration(recorded), task.horizon)
        self._holds_contests = _EPISODES * length <= max_steps and Rollouts.are_possible(task)
        self._players: dict[bytes, PyPolicy] = {}

    def __call__(self, greedy: PyPolicy) -> tuple[PyPolicy, int]:
        """Returns what acts for the current weights, and the steps that it took to find out."""
        key = hashlib.sha256(b"".join(x.numpy().tobytes() for x in self._policy.variables()))
        steps = 0
        if key.digest() not in self._players:
            self._players[key.digest()], steps = self._choose(greedy)
        return self._players[key.digest()], steps

    def _choose(self, greedy: PyPolicy) -> tuple[PyPolicy, int]:
        replayed = Replayed.of(greedy, self._recorded)
        if not (replayed.misses_variety if self._holds_contests else replayed.waits_too_much):
            return greedy, 0
        drawing = with_fixed_noise(self._policy, *replayed)
        player = BatchedPyPolicy(drawing)
        ways = contest.ways_to_draw(has_numbers=replayed.has_numbers)
        if not self._holds_contests:
            drawing.change_acting(ways[1])
            return player, 0

        def trial(acting: Acting, episodes: int, seed: int) -> Outcomes:
            drawing.change_acting(acting)
            acts = greedy if acting == ways[0] else player
            return self._rollouts(acts, max(round(_FRACTION * episodes), 1), seed)

        before = self._rollouts.env_steps
        winner = contest.hold_contest(trial, ways, self._seed, contest.MARGIN_FOR_NOISE).winner
        drawing.change_acting(winner)
        return greedy if winner == ways[0] else player, self._rollouts.env_steps - before

    @functools.cached_property
    def _rollouts(self) -> Rollouts:
        return Rollouts(self._task, in_simulator=True)
