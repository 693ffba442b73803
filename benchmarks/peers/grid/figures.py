"""From trials to the figures that are reported."""

from collections.abc import Sequence

import numpy as np

from benchmarks.harness import Record


def score(record: Record, row: str, value: float) -> float:
    baselines = record.of(row, "baselines")[0]
    return (value - baselines["random"]) / (baselines["expert"] - baselines["random"])


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's, with ties given their mean rank; None where either never changes."""
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    ranks = [np.sign(np.subtract.outer(values, values)).sum(1) for values in (first, second)]
    return float(np.corrcoef(ranks)[0, 1])


def usual_seconds(record: Record, row: str) -> float:
    """The median over tfgail's seeds."""
    return float(np.median([trial["seconds"] for trial in record.of(row, "tfgail").values()]))
