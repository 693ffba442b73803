"""The suite's two tables, from the trials that have been run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.stats

from benchmarks.harness import Record, Trial, table
from benchmarks.suite.tasks import TASKS

# Below the first fraction of the demonstrators' level a policy is bad, and above the second good.
_BAD, _GOOD = 0.3, 0.8


def scores(record: Record, names: Sequence[str], seeds: Sequence[int]) -> Iterator[str]:
    """Yields a Markdown table of every seed, with the first policy's worst task on top."""
    rows, notes = [], []
    for task, row in TASKS.items():
        found = [
            [x for seed in seeds if (x := record.trials.get(Trial(task, name, seed)))]
            for name in names
        ]
        if not found[0]:
            continue
        cells = [", ".join(_number(x["score"]) for x in each) for each in found]
        minutes = f"{max(x.get('minutes', 0) for x in found[0]):.1f}"
        worst = min(x["score"] for x in found[0]) / row.level
        rows.append((worst, [task, f"{worst:.0%}", _number(row.level), *cells, minutes]))
        if task == "push_t":
            notes.append("push_t success: " + ", ".join(f"{x['success']:.1%}" for x in found[0]))
        if sampled := [x["sampled"] for x in found[0] if "sampled" in x]:
            pairs = (f"{x['success']:.1%} and {x['entropy']:.2f}" for x in sampled)
            notes.append(f"{task} by sample, success and entropy: {'; '.join(pairs)}")
    header = ["Task", "Worst seed, of the level", "Level", *names, "Minutes"]
    yield table(header, [cells for _, cells in sorted(rows)])
    yield from ("", *notes)


def verdicts(record: Record, names: Sequence[str], seeds: Sequence[int]) -> Iterator[str]:
    """Yields a table of how often bad and good policies got a warning, and how well they ranked."""
    rows, totals = [], np.zeros(5, int)
    for task, row in TASKS.items():
        found = [
            x
            for name in names
            for seed in seeds
            if (x := record.trials.get(Trial(task, name, seed)))
        ]
        if not found:
            continue
        levels = np.array([x["score"] for x in found]) / row.level
        warned = np.array([bool(x["warnings"]) for x in found])
        kinds = levels < _BAD, levels > _GOOD
        counts = [len(found), *(x.sum() for kind in kinds for x in (warned & kind, kind))]
        totals += counts
        rows.append([task, *_counts(counts), _rank_correlation(found)])
    header = ["Task", "Policies", "Bad ones warned of", "Good ones warned of", "Rank correlation"]
    yield table(header, [*rows, ["All", *_counts(totals), ""]])


def _rank_correlation(found: list[dict[str, Any]]) -> str:
    pairs = [(x["predicted_completion"], x["score"]) for x in found]
    columns = np.array([pair for pair in pairs if pair[0] is not None]).reshape(-1, 2).T
    if columns.shape[1] < 3 or not np.ptp(columns, 1).all():
        return "none"
    return f"{scipy.stats.spearmanr(*columns).statistic:.2f}"


def _counts(counts: Any) -> list[str]:
    return [str(counts[0]), f"{counts[1]} of {counts[2]}", f"{counts[3]} of {counts[4]}"]


def _number(value: float) -> str:
    return f"{value:.3f}" if 0 < value < 1 else f"{value:.0f}"
