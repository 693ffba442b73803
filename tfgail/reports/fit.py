"""What a run's learning curves say about its policy."""

import math

from tfgail.reports.markup import number
from tfgail.reports.record import RunRecord

# A fit must remove this fraction of a trivial policy's held-out error.
_MIN_GAIN = 0.1
# A curve has not settled if it fell by this fraction of its value in the last half of the run.
# A falling learning rate lowers the curve of any run, so one of full length is allowed more.
_UNSETTLED, _UNSETTLED_AT_FULL_LENGTH = 0.1, 0.75
# Below this fraction of the usual steps, any fall counts.
_CUT_SHORT = 0.25
# In units of the expert's standard deviation, a distance below this is as good as it gets.
_NEAR_DISTANCE = 0.15
# An error below this fraction of the trivial policy's is small, however it still falls.
# The energy score is a distance, and the others are closer to its square.
_SMALL_ERROR, _SMALL_ENERGY_SCORE = 0.04, 0.2


def held_out_metric(run: RunRecord) -> str | None:
    """Returns the name of the measure that suits the policy's head, or None if there is none."""
    if run.points("held_out_energy_score"):
        return "energy_score"
    name = "loss" if run.summary.get("trivial_loss") is not None else "error"
    return name if run.points(f"held_out_{name}") else None


def no_better_than_trivial(run: RunRecord) -> str | None:
    if (errors := _held_out_and_trivial(run)) is None or errors[0] < (1 - _MIN_GAIN) * errors[1]:
        return None
    name = str(held_out_metric(run)).replace("_", " ")
    return (
        f"It is no better than a trivial baseline: its held-out {name} is {number(errors[0])}, and "
        f"that of a policy that has learned nothing is {number(errors[1])}. Check that the "
        "observations hold what the demonstrator went by, and record more episodes."
    )


def still_improving(run: RunRecord) -> str | None:
    if run.summary["env_steps"]:
        name, curve, floor = "distance from the expert", run.points("distance"), _NEAR_DISTANCE
    elif errors := _held_out_and_trivial(run):
        metric = held_out_metric(run)
        name, curve = f"held-out {metric}".replace("_", " "), run.points(f"held_out_{metric}")
        floor = errors[1] * (_SMALL_ENERGY_SCORE if metric == "energy_score" else _SMALL_ERROR)
    else:
        return None
    half = [value for step, value in curve if 2 * step <= curve[-1][0]]
    if not half or run.summary["selected_step"] < 0.8 * curve[-1][0]:
        return None
    before, after = min(half), min(value for _, value in curve)
    length = run.summary["train_steps"] / run.summary.get("usual_train_steps", math.nan)
    allowed = _UNSETTLED_AT_FULL_LENGTH if length >= 1 else 0 if length < _CUT_SHORT else _UNSETTLED
    if after <= floor or before - after <= allowed * after:
        return None
    return (
        f"It was still improving: its {name} fell from {number(before)} to {number(after)} in the "
        "last half of training. Give a larger --steps."
    )


def _held_out_and_trivial(run: RunRecord) -> tuple[float, float] | None:
    """A generative head's trivial policy is its untrained self, which knows the actions' spread."""
    if (metric := held_out_metric(run)) is None:
        return None
    curve = run.points(f"held_out_{metric}")
    trivial = run.summary.get(f"trivial_{metric}")
    if metric == "energy_score" and run.settings.get("train.init_from", "None") == "None":
        trivial = curve[0][1]
    held_out = run.summary.get(f"held_out_{metric}")
    if metric == "loss":  # It rises late in a run, as right choices become too certain.
        held_out = min(value for _, value in curve)
    return None if trivial is None or held_out is None else (held_out, trivial)
