"""The report of one run, and the comparison of several."""

import collections
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.reports import charts, evaluations, markup, profiles
from tfgail.reports.diagnosis import remarks
from tfgail.reports.markup import number
from tfgail.reports.record import RunRecord
from tfgail.reports.verdict import verdict_of
from tfgail.runtime import access, files

_CURVES = {
    "return": "Return",
    "distance": "Distance from the expert's states",
    "held_out_error": "Held-out action error",
    "held_out_energy_score": "Held-out energy score",
}
COLUMNS = (
    "Run",
    "Task",
    "Seed",
    "Steps",
    "Return",
    "Expert",
    "Success",
    "Held-out error",
    "Seconds",
)


def write_report(path: Path, runs: Sequence[RunRecord]) -> None:
    """Writes the page, which nobody may read who cannot read the runs' own records."""
    mask = access.mask_for(path, [run.folder / "run.json" for run in runs])
    files.write_text(path, _one(runs[0]) if len(runs) == 1 else _several(runs), mask)


def row_of(run: RunRecord) -> list[str]:
    """Returns the run's cells under `COLUMNS`."""
    summary, success = run.summary, run.summary["success_rate"]
    return [
        str(run.folder),
        summary["env"] or number(None),
        str(summary["seed"]),
        f"{summary['env_steps'] or summary['train_steps']:,}",
        *(number(summary[key]) for key in ("return_mean", "expert_return")),
        number(None) if success is None else f"{success:.1%}",
        number(summary["held_out_error"]),
        f"{summary['wall_seconds']:.0f}",
    ]


def _one(run: RunRecord) -> str:
    summary, returns = run.summary, run.points("return")
    levels = {"expert": summary["expert_return"]}
    levels["BC start"] = returns[0][1] if returns and run.has_bc_start else None
    accuracy = {f"on the {side}": run.points(f"{side}_accuracy") for side in ("expert", "policy")}
    other = summary["wall_seconds"] - sum(summary["seconds"].values())
    repeat = ["tfgail", "train", "--gin_file", str(run.folder / "operative_config.gin")]
    learning = [
        charts.lines("Return", {"policy": returns}, levels),
        *(charts.lines(_CURVES[key], {"": run.points(key)}) for key in list(_CURVES)[1:]),
        charts.lines("Discriminator's accuracy", accuracy),
        charts.lines("Discriminator's reward", {"": run.points("reward_mean")}),
        charts.lines("Training loss", {"": run.points("loss")}),
        charts.bars("Where the time went", {**summary["seconds"], "other": max(other, 0)}, "s"),
    ]
    return markup.render(
        "run.html",
        title=run.folder.resolve().name,
        verdict=(verdict := verdict_of(run)),
        remarks=remarks(run, is_sound=verdict.is_sound),
        contest=summary.get("contest"),
        contest_rows=list(map(_contest_row, (summary.get("contest") or {}).get("rows", ()))),
        headlines=_headlines(run),
        alarms=evaluations.alarm_text(summary),
        evaluation_columns=evaluations.COLUMNS,
        evaluations=evaluations.rows(run.folder),
        animation=run.animation,
        no_animation=run.details.get("no_animation"),
        learning=filter(None, learning),
        chunks=[_chunks(name, **each) for name, each in run.details.get("chunks", {}).items()],
        profiles=[
            (title, profiles.figures(each), charts.colours_of(each["sides"]))
            for field, title in (("observations", "States"), ("actions", "Actions"))
            if (each := run.details.get("profiles", {}).get(field))
        ],
        command=run.command or shlex.join(repeat),
    )


def _contest_row(row: dict[str, Any]) -> list[str]:
    heat = [f"{row['heat'][name]:.0%}" for name in ("completed", "stalled", "left")]
    final = f"{row['final']['completed']:.0%}" if row["final"] else ""
    return [row["acting"], *heat, final, "exported" * row["exported"]]


def _chunks(name: str, recorded: list[float], plans: list[Any]) -> charts.Chart:
    predicted = [list(enumerate(values, start)) for start, values in plans]
    groups = {"recorded": [list(enumerate(recorded))], "predicted": predicted}
    return charts.curve_groups(name, groups, {})


def _headlines(run: RunRecord) -> list[tuple[str, str]]:
    summary = run.summary
    shown = dict(zip(COLUMNS, row_of(run), strict=True))
    names = {
        name: name
        for name in ("Task", "Return", "Expert", "Success", "Held-out error", "Steps", "Seconds")
    }
    if interval := summary["return_interval"]:
        low, high = map(number, interval)
        names["Return"] = f"Return (95%: {low} to {high}; {summary['episodes']} episodes)"
    pairs = [(label, shown[name]) for name, label in names.items() if shown[name] != number(None)]
    return [*pairs, ("Exported from step", f"{summary['selected_step']:,}")]


def _several(runs: Sequence[RunRecord]) -> str:
    curves = [
        charts.lines(title, {str(run.folder): run.points(key) for run in runs})
        for key, title in _CURVES.items()
    ]
    return markup.render(
        "comparison.html",
        title=f"{len(runs)} runs",
        problems=[f"{run.folder}: {x}" for run in runs for x in verdict_of(run).warnings],
        columns=COLUMNS,
        rows=map(row_of, runs),
        over_seeds=over_seeds(runs),
        learning=list(filter(None, curves)),
    )


def over_seeds(runs: Sequence[RunRecord]) -> list[list[Any]]:
    """Returns one row for each group of runs that differ only in their seed."""
    names = sorted({name for run in runs for name in run.settings} - {"seed"})
    values = {name: {run.settings[name] for run in runs if name in run.settings} for name in names}
    groups = collections.defaultdict(list)
    for run in runs:
        own = [(n, run.settings[n]) for n in names if len(values[n]) > 1 and n in run.settings]
        label = ", ".join(f"{n} = {str(v)[: 8 if n == 'demonstrations' else None]}" for n, v in own)
        groups[label or "all alike"].append(run.summary)
    rows = []
    for label, summaries in groups.items():
        returns = np.array([s["return_mean"] for s in summaries if s["return_mean"] is not None])
        mean, worst = (returns.mean(), returns.min()) if len(returns) else (None, None)
        stddev = returns.std(ddof=1) if len(returns) > 1 else None
        seeds = ", ".join(str(summary["seed"]) for summary in summaries)
        rows.append([label, seeds, *map(number, (mean, stddev, worst))])
    return rows
