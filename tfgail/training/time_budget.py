"""Shortens a run, and its schedules, so that it ends within `--minutes`."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tfgail.core.errors import LOGGER, notice
from tfgail.core.run_state import RunState
from tfgail.runtime.amounts import duration_text
from tfgail.runtime.clock import Clock
from tfgail.training.pace import Pace, steps_within

# These are shares of the whole budget.
_MIN_TRAINING, _MAX_ENDING, _MAX_EVALUATIONS, _CLONING = 0.25, 0.25, 0.2, 0.5
_LONG_CLONING_SECONDS = 10


class Timing(NamedTuple):
    """The seconds of one step, of one evaluation, and of all that follows the last step."""

    step: float
    evaluation: float = 0.0
    ending: float = 0.0


class TimeBudget:
    """Keeps the length of training to what the time allows. It never lengthens a run.

    Time is the run's wall time, from the start of its first command. The plan is part of the run's
    state, so a resumed run goes on with the same schedule and the time that was left.

    Args:
        minutes: The budget, or None for no limit.
        steps: The length of training without a limit.
        evaluations: The number of evaluations in that length.
        state: The run's state.
        wall_seconds: Returns the run's wall time.

    Attributes:
        evaluations: The number of evaluations that the time allows.
    """

    def __init__(
        self,
        minutes: float | None,
        steps: int,
        evaluations: int,
        state: RunState,
        wall_seconds: Callable[[], float],
    ) -> None:
        self._seconds, self._most = 60 * (minutes or math.inf), steps
        self._state, self._wall_seconds = state, wall_seconds
        self._most_evaluations = self.evaluations = evaluations
        if (state.time_budget.get("minutes"), state.time_budget.get("most")) != (minutes, steps):
            state.time_budget = {"minutes": minutes, "most": steps} if minutes else {}

    @property
    def steps(self) -> int:
        """The present length of training."""
        return int(self._state.time_budget.get("steps", self._most))

    def fit(self, timing: Timing, delay: float = 0.0) -> None:
        """Plans the rest of the run, whose training goes on in `delay` seconds."""
        plan, taken, now = self._state.time_budget, self._state.steps, self._wall_seconds() + delay
        if not plan or taken >= self.steps:
            return
        deadline = self._seconds - min(timing.ending, _MAX_ENDING * self._seconds)
        if "earliest_end" not in plan:
            plan["earliest_end"] = now + _MIN_TRAINING * self._seconds
            if plan["earliest_end"] > self._seconds:
                notice(
                    f"Getting to this point takes {duration_text(now)}, so the run will overrun "
                    f"--minutes {plan['minutes']:g}. Training still gets a quarter of that."
                )
        left = max(deadline, plan["earliest_end"]) - now
        if timing.evaluation and self._most_evaluations:
            affordable = int(_MAX_EVALUATIONS * self._seconds / timing.evaluation)
            self.evaluations = max(min(self._most_evaluations, affordable), 1)
        evaluating = self.evaluations * (1 - taken / self.steps) * timing.evaluation
        left -= min(evaluating, left / 2)
        plan["steps"] = max(steps_within(left, timing.step, taken, self._most), 1)


class CloningBudget:
    """Times the cloning that starts an online run, and keeps it to half of the time that is left.

    Args:
        minutes: The whole run's budget, or None for no limit.
        steps: The length of the cloning without a limit.
        wall_seconds: Returns the run's wall time.

    Attributes:
        steps: The present length of the cloning.
    """

    def __init__(
        self, minutes: float | None, steps: int, wall_seconds: Callable[[], float]
    ) -> None:
        self.steps = self._most = steps
        self._wall_seconds, self._is_timed, self._state = wall_seconds, False, RunState()
        seconds, now = 60 * (minutes or math.inf), wall_seconds()
        self._deadline = now + _CLONING * max(seconds - now, _MIN_TRAINING * seconds)
        self._pace = Pace(self._state, steps, Clock(), self._fit, wall_seconds)

    def __call__(self, taken: int) -> int:
        """Takes the steps so far, after each update, and returns the length of the cloning."""
        self._state.steps = taken
        self._pace()
        return self.steps

    def _fit(self, seconds_per_step: float) -> None:
        taken, left = self._state.steps, self._deadline - self._wall_seconds()
        if taken < self.steps:
            self.steps = steps_within(left, seconds_per_step, taken, self._most)
        seconds = (self.steps - taken) * seconds_per_step
        if not self._is_timed and seconds > _LONG_CLONING_SECONDS:
            LOGGER.info(
                "The run starts with %s steps of cloning, which take about %s more. The rest is "
                "timed after that. --minutes N fits both into N minutes.",
                *(f"{self.steps:,}", duration_text(seconds)),
            )
        self._is_timed = True
