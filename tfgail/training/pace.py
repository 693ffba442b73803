"""Measures how fast a training loop goes, and fits its steps into the time that is left."""

import collections
import time
from collections.abc import Callable

from tfgail.core.run_state import RunState
from tfgail.runtime.clock import Clock

_FIRST_SECONDS, _LATER_SECONDS = 5.0, 1.0
# A run too short for that is measured over this fraction of its steps.
_FIRST_FRACTION = 0.1
# The pace is that of this many of the latest measurements, so it follows a change of load.
_MEASUREMENTS = 60


class Pace:
    """A hook that times the loop. Its first update, which compiles, and evaluations are left out.

    Args:
        state: The loop's state.
        steps: The loop's length.
        clock: The clock on which evaluations are timed.
        report: Is called with the seconds of one step: after a few seconds, and then every second.
        now: Returns the time in seconds.

    Attributes:
        round_steps: The steps from one call to the next.
    """

    def __init__(
        self,
        state: RunState,
        steps: int,
        clock: Clock,
        report: Callable[[float], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._state, self._clock, self._report, self._now = state, clock, report, now
        self._enough_steps = _FIRST_FRACTION * (steps - state.steps)
        self._marks: collections.deque[tuple[float, int]] = collections.deque(maxlen=_MEASUREMENTS)
        self._latest_step, self.round_steps = state.steps, 0

    def __call__(self, loss_info: object = None) -> None:
        seconds, step = self._now() - self._clock.seconds.get("evaluate", 0.0), self._state.steps
        self.round_steps, self._latest_step = step - self._latest_step, step
        if not self._marks:
            self._marks.append((seconds, step))
            return
        (began, first_step), waited = self._marks[0], seconds - self._marks[-1][0]
        if len(self._marks) == 1:
            is_due = waited >= _FIRST_SECONDS or step - first_step >= self._enough_steps
        else:
            is_due = waited >= _LATER_SECONDS
        if is_due and step > first_step:
            self._marks.append((seconds, step))
            self._report((seconds - began) / (step - first_step))


def steps_within(seconds: float, seconds_per_step: float, taken: int, most: int) -> int:
    """Returns the length of a loop that has `taken` steps behind it and `seconds` before it."""
    return int(min(taken + max(seconds, 0) / max(seconds_per_step, 1e-9), most))
