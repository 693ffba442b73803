"""The checks of a run: what looks wrong, what is sound, and what could not be checked."""

from typing import NamedTuple

import numpy as np

from tfgail.reports.markup import number
from tfgail.reports.record import RunRecord

_SATURATED_ACCURACY = 0.98
_OVERFIT_RATIO = 3.0
_MUCH_SHORTER = 0.6
_MIN_SUCCESS_RATE = 0.5
# In units of the expert's standard deviation. Policies that match their expert stay under 0.2.
_FAR_DISTANCE = 0.5
_PROBLEM, _PASSED, _UNCHECKED = range(3)
# One of the three outcomes and its sentence, or None where a check does not apply.
_Result = tuple[int, str] | None


class Diagnosis(NamedTuple):
    """The sentences of the checks that failed, that passed, and that could not be made."""

    problems: list[str]
    passed: list[str]
    unchecked: list[str]


def diagnose(run: RunRecord) -> Diagnosis:
    checks = (_measured, _success, _return, _length, _distance, _gain, _saturation, _overfitting)
    diagnosis = Diagnosis([], [], [])
    for outcome, sentence in filter(None, (check(run) for check in (*checks, _gradients))):
        diagnosis[outcome].append(sentence)
    return diagnosis


def _measured(run: RunRecord) -> _Result:
    if not run.summary["finished"]:
        return _PROBLEM, (
            "The run has not finished, so its policy is unmeasured. The command below resumes it."
        )
    if run.summary["episodes"]:
        return None
    return _UNCHECKED, (
        "The exported policy was never tried on the task. A low error on recorded steps does not "
        "show that it succeeds, so try it first, for example with tfgail eval --env."
    )


def _success(run: RunRecord) -> _Result:
    rate, episodes = run.summary["success_rate"], run.summary["episodes"]
    if rate is None:
        return None
    if rate < _MIN_SUCCESS_RATE:
        return _PROBLEM, f"The policy succeeds in only {rate:.0%} of its episodes. {_advice(run)}"
    return _PASSED, f"The policy succeeds in {rate:.0%} of {episodes} fresh episodes."


def _return(run: RunRecord) -> _Result:
    interval, expert = run.summary["return_interval"], run.summary["expert_return"]
    if not interval:
        return None
    if expert is None:
        return _UNCHECKED, "No expert's return is known to compare the policy's with."
    ours, theirs = number(run.summary["return_mean"]), number(expert)
    if interval[1] > expert - 0.1 * abs(expert):
        return _PASSED, f"The return ({ours}) is not clearly below the expert's ({theirs})."
    return _PROBLEM, (
        f"The policy's return ({ours}) is well below the expert's ({theirs}). {_advice(run)}"
    )


def _length(run: RunRecord) -> _Result:
    ours, theirs = run.summary["length_mean"], run.summary["expert_length"]
    if not ours or not theirs or (run.summary["success_rate"] or 0) > _MIN_SUCCESS_RATE:
        return None
    if ours > _MUCH_SHORTER * theirs:
        return _PASSED, "Its episodes do not end much sooner than the expert's."
    return _PROBLEM, (
        f"The policy's episodes are much shorter than the expert's ({number(ours)} steps against "
        f"{number(theirs)}), so it may fail early. {_advice(run)}"
    )


def _distance(run: RunRecord) -> _Result:
    selected = dict(run.points("distance")).get(run.summary["selected_step"])
    if (distance := run.details.get("distance", selected)) is None:
        return None
    measured = f"{number(distance)} of the expert's standard deviations"
    if distance < _FAR_DISTANCE:
        return _PASSED, f"The states that it visits lie near the expert's ({measured} away)."
    return _PROBLEM, (
        f"The policy ends far from the expert: its states lie {measured} from the demonstrated "
        f"ones. {_advice(run)}"
    )


def _gain(run: RunRecord) -> _Result:
    if not (run.has_bc_start and run.points("distance") and run.points("expert_accuracy")):
        return None
    if run.summary["selected_step"]:
        return _PASSED, "The adversarial phase brought the policy no further from the expert."
    return _PROBLEM, (
        "The adversarial phase added nothing: no later policy was nearer to the expert, so the "
        "export is the BC start. If that is good enough, bc.gin is faster. Otherwise try a larger "
        "--steps, or more demonstrations."
    )


def _saturation(run: RunRecord) -> _Result:
    sides = [[y for _, y in run.points(f"{side}_accuracy")] for side in ("expert", "policy")]
    if not (late := [np.mean(side[-max(len(side) // 4, 1) :]) for side in sides if side]):
        return None
    if min(late) < _SATURATED_ACCURACY:
        return _PASSED, "The discriminator is not saturated."
    return _PROBLEM, (
        f"The discriminator is saturated: late in the run it was right {min(late):.0%} of the time "
        "on both sides, so its reward says little. Check that the demonstrations come from this "
        "environment (tfgail demos inspect --env), or raise tfgail.GAILAgent.gradient_penalty."
    )


def _overfitting(run: RunRecord) -> _Result:
    metric = "energy_score" if "held_out_energy_score" in run.summary else "error"
    held_out, seen = run.summary[f"held_out_{metric}"], run.summary[f"training_{metric}"]
    if held_out is None or seen is None or not (curve := run.points(f"held_out_{metric}")):
        is_offline = run.summary["finished"] and not run.summary["env_steps"]
        return (_UNCHECKED, "No error on held-out steps was measured.") if is_offline else None
    name, start = metric.replace("_", " "), curve[0][1]
    errors = (
        f"its {name} is {number(seen)} on steps that it trained on and {number(held_out)} on "
        f"held-out ones, where the network started at {number(start)}"
    )
    # An error that is tiny beside the untrained network's is no worry, whatever the ratio.
    is_small = held_out < _OVERFIT_RATIO * seen or held_out < 0.15 * start
    if is_small and (
        held_out <= 0.8 * start or run.settings.get("train.init_from", "None") != "None"
    ):
        return _PASSED, f"The fit generalises: {errors}."
    return _PROBLEM, (
        f"The fit looks memorised: {errors}. Record more episodes, and check that the "
        "observations hold all that the expert went by."
    )


def _gradients(run: RunRecord) -> _Result:
    if not (count := run.summary["nonfinite_gradients"]):
        return None
    return _PROBLEM, (
        f"{count:,} gradient values were NaN or infinite, and were zeroed. Lower the learning rate."
    )


def _advice(run: RunRecord) -> str:
    if run.summary["env_steps"]:
        return "Try a larger --steps, which extends this run, or more demonstrations."
    others = "gail_ppo.gin" if run.points("held_out_energy_score") else "flow.gin, gail_ppo.gin"
    return f"Cloning cannot learn to recover from its own mistakes: try {others}, or more data."
