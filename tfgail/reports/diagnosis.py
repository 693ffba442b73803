"""Remarks on how a run's training went, which do not say that its policy fails."""

import numpy as np

from tfgail.reports import fit
from tfgail.reports.cameras import ignored_images
from tfgail.reports.markup import number
from tfgail.reports.record import RunRecord

_SATURATED_ACCURACY = 0.98
_OVERFIT_RATIO = 3.0


def remarks(run: RunRecord, *, is_sound: bool) -> list[str]:
    """Returns the sentences that apply. The fit of a policy that works needs no explaining."""
    checks = [_gain, _saturation, _gradients, *([] if is_sound else [_overfitting])]
    return list(filter(None, (*(check(run) for check in checks), ignored_images(run.summary))))


def _gain(run: RunRecord) -> str | None:
    is_adversarial = run.has_bc_start and run.points("distance") and run.points("expert_accuracy")
    if not is_adversarial or run.summary["selected_step"]:
        return None
    return (
        "The adversarial phase added nothing: no later policy was nearer to the expert, so the "
        "export is the BC start. If that is good enough, bc.gin is faster. Otherwise try a larger "
        "--steps, or more demonstrations."
    )


def _saturation(run: RunRecord) -> str | None:
    sides = [[y for _, y in run.points(f"{side}_accuracy")] for side in ("expert", "policy")]
    late = [np.mean(side[-max(len(side) // 4, 1) :]) for side in sides if side]
    if not late or min(late) < _SATURATED_ACCURACY:
        return None
    return (
        f"The discriminator is saturated: late in the run it was right {min(late):.0%} of the time "
        "on both sides, so its reward says little. Check that the demonstrations come from this "
        "environment (tfgail demos inspect --env), or raise tfgail.GAILAgent.gradient_penalty."
    )


def _overfitting(run: RunRecord) -> str | None:
    metric = "energy_score" if fit.held_out_metric(run) == "energy_score" else "error"
    held_out, seen = (run.summary.get(f"{side}_{metric}") for side in ("held_out", "training"))
    if held_out is None or seen is None or not (curve := run.points(f"held_out_{metric}")):
        return None
    # An error that is tiny beside the untrained network's is no worry, whatever the ratio.
    if held_out < _OVERFIT_RATIO * seen or held_out < 0.15 * curve[0][1]:
        return None
    return (
        f"Its {metric.replace('_', ' ')} is {number(seen)} on steps that it trained on, and "
        f"{number(held_out)} on held-out ones, so more episodes would probably help."
    )


def _gradients(run: RunRecord) -> str | None:
    if not (count := run.summary["nonfinite_gradients"]):
        return None
    return (
        f"{count:,} gradient values were NaN or infinite, and were zeroed. Lower the learning rate."
    )
