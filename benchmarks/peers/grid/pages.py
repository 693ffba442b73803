"""The tables, which come from the record alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.harness import Record, table
from benchmarks.peers.grid import figures
from benchmarks.peers.grid.rows import ROWS, Row


def write(record: Record) -> None:
    record.path.with_suffix(".md").write_text(tables(record))


def tables(record: Record) -> str:
    rows, name = _rows(record), record.path.name
    header = "Row", "Method", "Each seed", "Mean", "Return", "Steps", "Seconds", "The clone alone"
    second = "Row", "Correlation", "Spread", "Regret", "Steps", "+ selection"
    return f"""# The grid

`benchmarks/peers/grid` makes this page from [{name}]({name}).
[Results](results.md#the-grid) gives the method.

## Scores

A score is 0 for random play and 1 for the expert. Steps are means, in thousands, and tfgail's
include selection. "The clone alone" counts the seeds whose chosen checkpoint is the BC start.

{table(header, _scores(record, rows))}

## The reward-free score

"Correlation" is Spearman's, between nearness and return over the checkpoints of all seeds.
"Spread" is the range of their scores: where it is small, there is only noise to rank. "Regret" is
the mean score by which the exported checkpoint trails the best one. Steps are means, in thousands.

{table(second, _selection(record, rows))}
"""


def _rows(record: Record) -> list[Row]:
    return [row for row in ROWS if record.of(row.name, "tfgail")]


def _scores(record: Record, rows: Sequence[Row]) -> Iterator[list[str]]:
    for row in rows:
        names = {"tfgail": f"`{row.presets[0]}.gin`", "tfgail_bc": "`bc.gin`"}
        for method, name in (names | {"imitation": "`imitation`"}).items():
            if not (trials := record.of(row.name, method).values()):
                continue
            scores = [figures.score(record, row.name, trial["return"]) for trial in trials]
            steps = [trial["env_steps"] + trial.get("evaluation_steps", 0) for trial in trials]
            clones = sum(not trial["selected_step"] for trial in trials)
            yield [
                row.name if method == "tfgail" else "",
                name,
                ", ".join(f"{score:z.2f}" for score in scores),
                f"{np.mean(scores):z.2f}",
                f"{np.mean([trial['return'] for trial in trials]):.0f}",
                f"{np.mean(steps) / 1000:.0f}",
                f"{np.median([trial['seconds'] for trial in trials]):.0f}",
                "" if method == "tfgail_bc" else f"{clones} of {len(trials)}",
            ]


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
