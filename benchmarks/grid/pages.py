"""The tables and the plot, which come from the record alone."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.grid import figures
from benchmarks.grid.record import Record
from benchmarks.grid.rows import LONG_RATIO, MOST_BELOW_CLONING, RACE_RATIO, RACE_SCORE, ROWS, Row
from tfgail.runtime.files import write_text

_RIVALS = {
    "`bc.gin`": ("tfgail_bc", 1),
    "`imitation` BC": ("imitation_bc", 1),
    f"BC, {LONG_RATIO}x": ("imitation_bc", LONG_RATIO),
    "`imitation` GAIL": ("imitation_gail", 1),
    f"GAIL, {LONG_RATIO}x": ("imitation_gail", LONG_RATIO),
}


def write(record: Record) -> None:
    write_text(record.path.with_suffix(".md"), tables(record))
    _plot(record)


def tables(record: Record) -> str:
    rows, name = _rows(record), record.path.name
    plain = [row for row in rows if not row.races]
    return f"""# The grid

`benchmarks/grid` makes this page from [{name}]({name}).
`docs/results.md` gives the method.

![Every seed's score, by method]({record.path.stem}.png)

## Scores

{_table("Row|Seeds|Mean|Worst|IQM (95% interval)|Return|Target", _scores(record, plain))}

## Beside cloning and `imitation`

Mean scores, with the number of seeds in brackets; a dash was not run. `imitation` has tfgail's
time, or {LONG_RATIO} times that. "Margin" is tfgail's lead over `bc.gin` on its worst seed, and
should be at least -{MOST_BELOW_CLONING}.

{_table("|".join(["Row|Seconds|tfgail|Margin", *_RIVALS]), _rivals(record, plain))}

## Seconds to a score of {RACE_SCORE} from scratch

The target is a ratio of {RACE_RATIO}, between the medians.

{_table("Row|tfgail|`imitation` GAIL|Ratio", _races(record, [r for r in rows if r.races]))}

## The reward-free score

"Correlation" is Spearman's, between nearness and return over the checkpoints of all seeds.
"Spread" is the range of their scores: where it is small, there is only noise to rank. "Regret" is
the mean score by which the exported checkpoint trails the best one. Steps are means, in thousands.

{_table("Row|Correlation|Spread|Regret|Steps|+ selection", _selection(record, rows))}
"""


def _rows(record: Record) -> list[Row]:
    return [row for row in ROWS if record.of(row.name, "tfgail")]


def _table(header: str, lines: Iterable[Sequence[str]]) -> str:
    names = header.split("|")
    return "\n".join(f"| {' | '.join(line)} |" for line in (names, ["---"] * len(names), *lines))


def _scores(record: Record, rows: Sequence[Row]) -> Iterator[list[str]]:
    for row in rows:
        trials = record.of(row.name, "tfgail").values()
        scores = list(figures.scores(record, row.name, "tfgail").values())
        each = [f"{score:.2f}" for score in scores]
        found: dict[str, Any] = {"mean": np.mean(scores), "worst": min(scores)}
        found["return"] = np.mean([trial["return"] for trial in trials])
        shown = f"{found['return']:.1f}"
        if "success" in row.target:
            found["success"] = np.mean([trial["success"] for trial in trials])
            each = [f"{score} ({t['success']:.0%})" for score, t in zip(each, trials, strict=True)]
            shown += f" ({found['success']:.0%} succeed)"
        low, high = figures.bootstrap_interval(scores)
        yield [
            row.name,
            ", ".join(each),
            *(f"{found[name]:.3f}" for name in ("mean", "worst")),
            f"{figures.interquartile_mean(scores):.3f} ({low:.3f} to {high:.3f})",
            shown,
            ", ".join(
                _marked(f"{name} {least}", found[name] >= least)
                for name, least in row.target.items()
            ),
        ]


def _marked(text: str, is_met: object) -> str:
    return text if is_met else f"**{text}: missed**"


def _rivals(record: Record, rows: Sequence[Row]) -> Iterator[list[str]]:
    def mean(scores: dict[int, float]) -> str:
        return f"{np.mean(list(scores.values())):.2f} ({len(scores)})" if scores else "-"

    for row in rows:
        ours, cloned = (figures.scores(record, row.name, m) for m in ("tfgail", "tfgail_bc"))
        margin = min((ours[seed] - cloned[seed] for seed in ours.keys() & cloned), default=None)
        yield [
            row.name,
            f"{figures.usual_seconds(record, row.name):.0f}",
            mean(ours),
            "-" if margin is None else _marked(f"{margin:+.3f}", margin >= -MOST_BELOW_CLONING),
            *(mean(figures.scores(record, row.name, *rival)) for rival in _RIVALS.values()),
        ]


def _races(record: Record, rows: Sequence[Row]) -> Iterator[list[str]]:
    for row in rows:
        ours = [str(t["finishing_time"] or "never") for t in record.of(row.name, "tfgail").values()]
        theirs = record.of(row.name, "imitation_gail").values()
        # Where the peer did not get there, the time that it was given is a lower bound.
        times = [
            t["finishing_time"] or max(at["seconds"] for at in t["at"].values()) for t in theirs
        ]
        bounds = ["" if trial["finishing_time"] else "over " for trial in theirs]
        verdict = "-"
        if times:
            ratio = np.median(times) / figures.usual_seconds(record, row.name, "finishing_time")
            verdict = _marked(f"{'at least ' * any(bounds)}{ratio:.1f}", ratio >= RACE_RATIO)
        shown = ", ".join(f"{bound}{time}" for bound, time in zip(bounds, times, strict=True))
        yield [row.name, ", ".join(ours), shown or "-", verdict]


def _selection(record: Record, rows: Sequence[Row]) -> Iterator[list[str]]:
    for row in rows:
        trials = [t for t in record.of(row.name, "tfgail").values() if "checkpoints" in t]
        if not trials:
            continue
        nearness, scores, regrets = [], [], []
        for trial in trials:
            judged = trial["checkpoints"]
            each = [figures.score(record, row.name, value) for value in judged["return"]]
            nearness += [-distance for distance in judged["distance"]]
            scores += each
            regrets.append(max(each) - each[judged["step"].index(trial["selected_step"])])
        correlation = figures.rank_correlation(nearness, scores)
        yield [
            row.name,
            "-" if correlation is None else f"{correlation:.2f}",
            f"{np.ptp(scores):.2f}",
            f"{np.mean(regrets):.3f}",
            *(
                f"{np.mean([trial[name] for trial in trials]) / 1000:.0f}"
                for name in ("env_steps", "evaluation_steps")
            ),
        ]


def _plot(record: Record) -> None:
    from matplotlib.figure import Figure

    names = [row.name for row in _rows(record) if not row.races]
    figure = Figure(figsize=(8, 1.4 + 0.4 * len(names)), layout="constrained")
    axes = figure.subplots()
    styles = (
        ("tfgail", "tfgail", 1, "#0072b2", "o"),
        ("tfgail's BC", "tfgail_bc", 1, "#56b4e9", "s"),
        ("imitation's BC, same time", "imitation_bc", 1, "#009e73", "D"),
        ("imitation's GAIL, same time", "imitation_gail", 1, "#e69f00", "^"),
        (f"imitation's GAIL, {LONG_RATIO}x the time", "imitation_gail", LONG_RATIO, "#d55e00", "v"),
    )
    for lane, (label, method, ratio, colour, marker) in enumerate(styles):
        points = [
            (score, place + 0.16 * (lane - 2))
            for place, name in enumerate(names)
            for score in figures.scores(record, name, method, ratio).values()
        ]
        x, y = np.reshape(points, (-1, 2)).T
        axes.scatter(x, y, 22, colour, marker=marker, label=label)
    for place in range(0, len(names), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f0f2f5", zorder=0)
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0.5)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Score: 0 is random and 1 is the expert", ylim=(len(names) - 0.5, -0.51))
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(record.path.with_suffix(".png"), dpi=100)
