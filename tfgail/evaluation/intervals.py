"""95% confidence intervals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_NORMAL_QUANTILE = 1.959964
_RESAMPLES = 2000


def bootstrap_interval(values: Any, statistic: Callable[[np.ndarray], Any]) -> list[float]:
    """Returns the percentile bootstrap interval of a statistic, which suits skewed returns."""
    random = np.random.default_rng(0)
    statistics = [statistic(random.choice(values, len(values))) for _ in range(_RESAMPLES)]
    return np.quantile(statistics, [0.025, 0.975]).tolist()


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Returns the bootstrap interval of the mean, or None for a single value."""
    return bootstrap_interval(values, np.mean) if len(values) > 1 else None


def wilson_interval(successes: int, trials: int) -> list[float]:
    """Returns the Wilson score interval of a success rate, which is valid at 0% and 100% too."""
    weight = _NORMAL_QUANTILE**2
    centre = (successes + weight / 2) / (trials + weight)
    half_width = math.sqrt(weight * (successes * (trials - successes) / trials + weight / 4))
    return [
        max(centre - half_width / (trials + weight), 0),
        min(centre + half_width / (trials + weight), 1),
    ]
