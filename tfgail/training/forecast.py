"""Settles how a run's trained policy acts, and gathers the evidence on whether it does the task."""

from typing import Any

import numpy as np
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.policies.tf_policy import TFPolicy

from tfgail.agents.stock import traits_of
from tfgail.config.settings import Settings
from tfgail.core.acting import Acting
from tfgail.core.demonstrations import has_actions
from tfgail.core.errors import LOGGER
from tfgail.evaluation.forecast import contest
from tfgail.evaluation.forecast.progress import Outcomes
from tfgail.evaluation.forecast.replayed import Replayed
from tfgail.evaluation.forecast.rollouts import Rollouts
from tfgail.evaluation.loops import drawing_if_it_loops
from tfgail.evaluation.measurement import Measurement
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.fixed_noise import with_fixed_noise
from tfgail.policies.py_policies import BatchedPyPolicy
from tfgail.training.components import Components

_EPISODES = 48


class Forecast:
    """Judges a run that imitates. No reward and no flag of success has a say in its contest.

    Args:
        settings: The run's settings.
        components: The run's agent and task.
        seed: The first episode's seed.
    """

    def __init__(self, settings: Settings, components: Components, seed: int) -> None:
        self._policy, self._seed, task = components.agent.policy, seed, components.task
        recorded = task.demonstrations if settings.algorithm.imitation else None
        # A simulator whose steps are counted, or that may be a real machine, is left in peace.
        is_free = task.source and not (task.source.is_single or settings.length.step_budget)
        self._rollouts = None
        if recorded and Rollouts.are_possible(task):
            self._rollouts = Rollouts(
                task, in_simulator=bool(is_free and settings.evaluation.final_episodes)
            )
        self._recorded = (
            recorded if recorded and settings.evaluation.contest and has_actions(recorded) else None
        )
        self._contest: contest.Contest | None = None
        self._components, self._loop_steps = components, 0

    @property
    def env_steps(self) -> int:
        """The steps that the contest took in the task's simulator."""
        return self._loop_steps + (self._rollouts.env_steps if self._rollouts else 0)

    def choose(self, greedy: PyPolicy, *, has_chunks: bool) -> TFPolicy | None:
        """Returns the policy to export in place of the one that `greedy` plays, or None."""
        parts, better = self._components, self._by_contest(greedy, has_chunks=has_chunks)
        if better is None and self._recorded and parts.schedule.contest_steps and not has_chunks:
            better, self._loop_steps = drawing_if_it_loops(
                *(self._policy, parts.task, traits_of(parts.agent)),
                *(parts.schedule.contest_steps, self._seed),
            )
        return better

    def _by_contest(self, greedy: PyPolicy, *, has_chunks: bool) -> TFPolicy | None:
        policy = self._policy
        if self._recorded is None:
            return None
        if isinstance(policy, ActingPolicy) and policy.queue_options and self._rollouts:
            return self._best(policy, contest.ways_to_play(policy), 0.0)
        if has_chunks or not (replayed := Replayed.of(greedy, self._recorded)).misses_variety:
            return None
        ways = contest.ways_to_draw(has_numbers=replayed.has_numbers)
        if self._rollouts:
            return self._best(with_fixed_noise(policy, *replayed), ways, contest.MARGIN_FOR_NOISE)
        if not replayed.waits_too_much:
            return None
        drawing = with_fixed_noise(policy, *replayed)
        drawing.change_acting(ways[1])
        LOGGER.info(
            "The greedy policy takes the commonest action far more often than the recordings do, "
            "so its actions are %s. tfgail.train.contest = False exports the greedy one.",
            ways[1],
        )
        return drawing

    def evidence(self, exported: PyPolicy, measured: Measurement | None) -> dict[str, Any]:
        """Returns the summary's entries. Fresh episodes of the simulator outrank any other."""
        rollouts, outcomes = self._rollouts, None
        if rollouts and measured:
            outcomes = rollouts.outcomes_of(measured.episodes)
        elif rollouts:
            outcomes = self._contest.outcomes if self._contest else None
            outcomes = outcomes or rollouts(exported, _EPISODES, self._seed)
            outcomes = None if rollouts.blames_the_model(outcomes) else outcomes
        found: dict[str, Any] = {"predicted_completion": None, "forecast": None, "contest": None}
        if rollouts and outcomes:
            place, fractions = "simulator" if measured else rollouts.name, outcomes.fractions()
            found["forecast"] = {"judge": place, "episodes": len(outcomes.progress), **fractions}
            found["forecast"] |= rollouts.describe()
            is_real = place == "simulator"
            found["predicted_completion"] = fractions[
                "completed" if is_real else "believably_completed"
            ]
        if measured and measured.successes:
            found["predicted_completion"] = float(np.mean(measured.successes))
        if rollouts and self._contest:
            found["contest"] = {"judge": rollouts.name, "rows": self._contest.rows}
        return found

    def _best(self, policy: ActingPolicy, ways: list[Acting], min_gain: float) -> TFPolicy | None:
        rollouts, player = self._rollouts, BatchedPyPolicy(policy)
        assert rollouts is not None

        def trial(acting: Acting, episodes: int, seed: int) -> Outcomes:
            policy.change_acting(acting)
            return rollouts(player, episodes, seed)

        self._contest = contest.hold_contest(trial, ways, self._seed, min_gain)
        policy.change_acting(winner := self._contest.winner)
        if winner == ways[0]:
            return None
        LOGGER.info(
            'In the %s, "%s" did better than "%s", and is exported. tfgail.train.contest = False '
            "keeps the latter.",
            *(rollouts.name, winner, ways[0]),
        )
        return policy
