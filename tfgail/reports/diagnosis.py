"""What looks wrong with a run, and what to try."""

import numpy as np

from tfgail.reports.markup import number
from tfgail.reports.record import RunRecord

_SATURATED = 0.98
_MEMORISED = 3.0
_MUCH_SHORTER = 0.6


def problems(run: RunRecord) -> list[str]:
    checks = (_unfinished, _saturated, _short, _below_expert, _memorised, _nonfinite)
    return [problem for check in checks if (problem := check(run))]


def _unfinished(run: RunRecord) -> str | None:
    if run.summary["finished"]:
        return None
    return "The run has not finished, so its policy is unmeasured. The command below resumes it."


def _saturated(run: RunRecord) -> str | None:
    sides = [[y for _, y in run.points(f"{side}_accuracy")] for side in ("expert", "policy")]
    late = [np.mean(side[-max(len(side) // 4, 1) :]) for side in sides if side]
    if not late or min(late) < _SATURATED:
        return None
    return (
        f"The discriminator is saturated: late in the run it was right {min(late):.0%} of the time "
        "on both sides, so its reward says little. Check that the demonstrations come from this "
        "environment (tfgail demos inspect --env), or raise tfgail.GAILAgent.gradient_penalty."
    )


def _short(run: RunRecord) -> str | None:
    summary = run.summary
    ours, theirs = summary["length_mean"], summary["expert_length"]
    if (
        not ours
        or not theirs
        or ours > _MUCH_SHORTER * theirs
        or (summary["success_rate"] or 0) > 0.5
    ):
        return None
    return (
        f"The policy's episodes are much shorter than the expert's ({number(ours)} steps against "
        f"{number(theirs)}), so it may fail early. {_more(run)}"
    )


def _below_expert(run: RunRecord) -> str | None:
    interval, expert = run.summary["return_interval"], run.summary["expert_return"]
    if not interval or expert is None or interval[1] > expert - 0.1 * abs(expert):
        return None
    return (
        f"The policy's return ({number(run.summary['return_mean'])}) is well below the expert's "
        f"({number(expert)}). {_more(run)}"
    )


def _more(run: RunRecord) -> str:
    if run.summary["env_steps"]:
        return "Try a larger --steps, which extends this run, or more demonstrations."
    return "Cloning cannot learn to recover from its own mistakes: try gail_ppo.gin, or more data."


def _memorised(run: RunRecord) -> str | None:
    held_out, seen = run.summary["held_out_error"], run.summary["training_error"]
    start = run.points("held_out_error")
    if held_out is None or seen is None or not start:
        return None
    # An error that is tiny beside the untrained network's is no worry, whatever the ratio.
    learned_nothing = held_out > 0.8 * start[0][1]
    if not learned_nothing and (held_out < _MEMORISED * seen or held_out < 0.15 * start[0][1]):
        return None
    return (
        f"The fit looks memorised: its error is {number(seen)} on steps that it trained on and "
        f"{number(held_out)} on held-out ones, where an untrained network has "
        f"{number(start[0][1])}. Record more episodes, and check that the observations hold all "
        "that the expert went by."
    )


def _nonfinite(run: RunRecord) -> str | None:
    if not (count := run.summary["nonfinite_gradients"]):
        return None
    return (
        f"{count:,} gradient values were NaN or infinite, and were zeroed. Lower the learning rate."
    )
