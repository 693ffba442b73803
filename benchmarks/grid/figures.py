"""From trials to the figures that are reported."""

from collections.abc import Sequence

import numpy as np

from benchmarks.grid.record import Record
from tfgail.evaluation import intervals


def score(record: Record, row: str, value: float) -> float:
    return scored(record.of(row, "baselines")[0], value)


def scored(baselines: dict[str, float], value: float) -> float:
    return (value - baselines["random"]) / (baselines["expert"] - baselines["random"])


def scores(record: Record, row: str, method: str, ratio: int = 1) -> dict[int, float]:
    """By seed. `ratio` is that of the peer's time to tfgail's."""
    trials = record.of(row, method)
    if method.startswith("imitation"):
        trials = {s: t["at"][str(ratio)] for s, t in trials.items() if str(ratio) in t["at"]}
    return {seed: score(record, row, trial["return"]) for seed, trial in trials.items()}


def interquartile_mean(values: Sequence[float] | np.ndarray) -> float:
    """A value that straddles a quartile counts in part."""
    quadrupled = np.sort(np.repeat(values, 4))
    return float(quadrupled[len(values) : 3 * len(values)].mean())


def bootstrap_interval(values: Sequence[float]) -> list[float]:
    """The 95% interval of the interquartile mean."""
    return intervals.bootstrap_interval(values, interquartile_mean)


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's, with ties given their mean rank; None where either never changes."""
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    ranks = [np.sign(np.subtract.outer(values, values)).sum(1) for values in (first, second)]
    return float(np.corrcoef(ranks)[0, 1])


def usual_seconds(record: Record, row: str, key: str = "seconds") -> float:
    """The median over tfgail's seeds. One that never finished a race takes for ever."""
    return float(np.median([trial[key] or np.inf for trial in record.of(row, "tfgail").values()]))
