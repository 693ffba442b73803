"""Whether a run's policy will do its task, on what evidence, and what to do next."""

from collections.abc import Iterator
from typing import NamedTuple

from tfgail.reports import fit
from tfgail.reports.markup import number
from tfgail.reports.record import RunRecord

_MIN_COMPLETION, _MIN_BELIEVED = 0.5, 0.4
# The fraction of the expert's return, and of the length of its episodes, below which it is missed.
_RETURN_SHORTFALL, _MUCH_SHORTER = 0.25, 0.6
_MAX_UNFINISHED = 0.2
# In units of the expert's standard deviation. Policies that match their expert stay under 0.2.
_FAR_DISTANCE = 0.5
# The recordings must show the task this many times before new starts can be judged.
_MIN_EXAMPLES = 10
INTERRUPTED = "The run was interrupted. The same command resumes it."
_RECORD_MORE = "Record more episodes, from starts that differ as they will in use."


class Verdict(NamedTuple):
    """The verdict in words.

    Attributes:
        headline: Whether the policy will do the task, and on what evidence.
        warnings: The reasons to doubt it, each with its cure. There are none if it is believed to
            work.
        is_sound: Whether evidence from whole episodes speaks for it.
    """

    headline: str
    warnings: list[str]
    is_sound: bool = False


def verdict_of(run: RunRecord) -> Verdict:
    """Goes by the task's own measure if there is one, and otherwise by the signs that remain."""
    summary, forecast = run.summary, run.summary.get("forecast")
    if not summary["finished"]:
        return Verdict("The run has not finished, so its policy is unmeasured.", [INTERRUPTED])
    if measured := _measured(run):
        evidence, is_good = measured
        if is_good:
            return _judged(evidence, list(_unfinished(run)))
        reasons = [*_failures(run), *_unfinished(run), *_training(run)]
        return _judged(evidence, [f"{evidence} {_advice(run)}", *reasons])
    warnings = [*_failures(run), *_unfinished(run), *_unlike_the_expert(run)]
    if not (summary["episodes"] and forecast and not warnings):
        warnings += _training(run)
    if forecast:
        place = "its simulator" if summary["episodes"] else "a model learned from the recordings"
        evidence = (
            f"In {place}, {forecast['completed']:.0%} of {forecast['episodes']} episodes "
            + (
                "end as the recordings do."
                if forecast["has_goal"]
                else "go on as the recordings do."
            )
        )
        if not (warnings or summary["episodes"]):
            return Verdict(
                f"The policy probably does the task. {evidence} That model cannot see a narrowly "
                "missed contact, so try the policy with care.",
                [],
                is_sound=True,
            )
        return _judged(evidence, warnings)
    if warnings:
        return _judged("The evidence is indirect.", warnings)
    if summary["episodes"]:
        return Verdict("The policy was tried, but nothing is known to compare it with.", [])
    return Verdict(
        "It is not known whether the policy does the task, since its export was never tried, and "
        "these recordings allow no model to try it in. Try it with care, or with tfgail eval "
        "--env.",
        [],
    )


def _advice(run: RunRecord) -> str:
    if run.summary["env_steps"]:
        return "Try a larger --steps, which extends this run, or more demonstrations."
    others = "gail_flow.gin" if run.points("held_out_energy_score") else "flow.gin or gail_ppo.gin"
    return f"Record more episodes, or corrections where it fails, or try {others}."


def _judged(evidence: str, warnings: list[str]) -> Verdict:
    if warnings:
        is_repeated = warnings[0].startswith(evidence)
        return Verdict(
            "Do not rely on this policy yet." + f" {evidence}" * (not is_repeated), warnings
        )
    return Verdict(f"The policy does the task. {evidence}", [], is_sound=True)


def _measured(run: RunRecord) -> tuple[str, bool] | None:
    """Returns the task's own measure of the policy in words, and whether that is good."""
    summary = run.summary
    rate, interval, episodes = (
        summary["success_rate"],
        summary["return_interval"],
        summary["episodes"],
    )
    if rate is not None:
        is_good = rate >= _MIN_COMPLETION
        only = "" if is_good else "only "
        return f"It succeeds in {only}{rate:.0%} of {episodes} fresh episodes.", is_good
    expert = summary.get("expert_return_in_time", summary["expert_return"])
    if not interval or expert is None:
        return None
    is_good = interval[1] >= expert - _RETURN_SHORTFALL * abs(expert)
    ours, relation = number(summary["return_mean"]), "near or above" if is_good else "well below"
    return f"Its return ({ours}) is {relation} the expert's ({number(expert)}).", is_good


def _failures(run: RunRecord) -> Iterator[str]:
    forecast = run.summary.get("forecast")
    if not forecast:
        return
    if forecast["completed"] >= _MIN_COMPLETION:
        is_doubted = forecast["believably_completed"] < _MIN_BELIEVED
        if is_doubted and not run.summary["episodes"] and forecast["examples"] >= _MIN_EXAMPLES:
            yield (
                "It leaves the recorded states, or misses those in which the recordings end, by "
                "much more than they differ from each other. The model's successes say little "
                f"there. {_RECORD_MORE}"
            )
        return
    if forecast["stalled"] >= forecast["left"] / 2:
        yield (
            f"It stalls: {forecast['stalled']:.0%} of its episodes stay among the recorded states "
            "and get no further. Check that the observations hold all that the demonstrator went "
            "by, and record without long pauses."
        )
    if forecast["left"] > forecast["stalled"] / 2:
        yield (
            f"It leaves the recorded states in {forecast['left']:.0%} of its episodes, and has not "
            "been shown what to do there. Record episodes that stray and then recover."
        )


def _unfinished(run: RunRecord) -> Iterator[str]:
    """A rate of success counts such episodes already, but a return's wide interval hides them."""
    fraction, episodes = run.summary.get("unfinished_fraction") or 0, run.summary["episodes"]
    is_hidden = run.summary["success_rate"] is None and round(fraction * episodes) > 1
    if fraction > _MAX_UNFINISHED or is_hidden:
        yield (
            f"Some episodes never finish: {fraction:.0%} run into the time limit, which the "
            f"recorded ones end before. {_RECORD_MORE}"
        )


def _unlike_the_expert(run: RunRecord) -> Iterator[str]:
    ours, theirs = run.summary["length_mean"], run.summary["expert_length"]
    if run.summary.get("forecast"):
        return
    if ours and theirs and ours < _MUCH_SHORTER * min(theirs, run.summary.get("horizon", theirs)):
        yield (
            f"Its episodes are much shorter than the expert's ({number(ours)} steps against "
            f"{number(theirs)}), so it may fail early. {_advice(run)}"
        )
    selected = dict(run.points("distance")).get(run.summary["selected_step"])
    if (distance := run.details.get("distance", selected) or 0) >= _FAR_DISTANCE:
        yield (
            f"It ends far from the expert: its states lie {number(distance)} standard deviations "
            f"from the demonstrated ones. {_advice(run)}"
        )


def _training(run: RunRecord) -> Iterator[str]:
    """Yields what the data and the learning curves say against the policy."""
    forecast = run.summary.get("forecast")
    if forecast and forecast["examples"] < _MIN_EXAMPLES:
        yield (
            "There is too little data to tell how it does from new starts: the recordings show the "
            f"task only {forecast['examples']} times. {_RECORD_MORE}"
        )
    yield from filter(None, (fit.no_better_than_trivial(run), fit.still_improving(run)))
