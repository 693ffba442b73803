"""Reads from a run's evaluations whether it should stop early, or go on past its usual end."""

import math

from tfgail.core.run_state import RunState

# These distances are in units of the expert's standard deviation.
_SETTLED_DISTANCE, _MIN_IMPROVEMENT, _LARGE_IMPROVEMENT = 0.15, 0.02, 0.1
# One evaluation near the expert may have been lucky.
_NEAR_EVALUATIONS = 3


class StoppingRule:
    """Judges the history that a `PolicySelector` keeps.

    Args:
        state: The run's state.
        patience: The number of evaluations without a new best after which the run stops, or None.
        settle_steps: The number of steps over which the distance's fall is measured, or None if the
            score is no distance.
    """

    def __init__(self, state: RunState, patience: int | None, settle_steps: int | None) -> None:
        self._state, self._patience, self._settle_steps = state, patience, settle_steps

    def should_stop(self) -> bool:
        state = self._state
        best_step = max(state.candidates[0].step, state.changed_at)
        since_best = sum(entry["step"] > best_step for entry in state.history)
        return (self._patience is not None and since_best >= self._patience) or self._has_settled()

    def is_improving(self) -> bool:
        """Returns whether the best distance has lately fallen by much, or by half.

        Lately is in the last `settle_steps`, or in the last half of a run that is too short for
        that. A small distance that halves is mostly rare failures becoming rarer.
        """
        if self._settle_steps is None or not self._state.history:
            return False
        latest = self._state.history[-1]["step"]
        before = self._best_until(latest - min(self._settle_steps, latest // 2))
        return before - self._best_until(latest) > min(_LARGE_IMPROVEMENT, before / 2)

    def _has_settled(self) -> bool:
        """A policy that is still far away keeps training, because learning often starts slowly."""
        state = self._state
        if self._settle_steps is None or len(state.candidates) < _NEAR_EVALUATIONS:
            return False
        cutoff = state.history[-1]["step"] - self._settle_steps
        return (
            cutoff >= state.changed_at
            and state.candidates[_NEAR_EVALUATIONS - 1].score <= _SETTLED_DISTANCE
            and self._best_until(cutoff) - state.candidates[0].score <= _MIN_IMPROVEMENT
            and not self.is_improving()
        )

    def _best_until(self, step: int) -> float:
        earlier = (entry["distance"] for entry in self._state.history if entry["step"] <= step)
        return min(earlier, default=math.inf)
