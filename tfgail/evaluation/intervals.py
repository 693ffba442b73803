"""95% confidence intervals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_NORMAL_QUANTILE = 1.959964
_RESAMPLES = 2000


def bootstrap_interval(values: Any, statistic: Callable[[np.ndarray], Any]) -> list[float]:
    """The percentile bootstrap's, which suits skewed returns."""
    random = np.random.default_rng(0)
    found = [statistic(random.choice(values, len(values))) for _ in range(_RESAMPLES)]
    return np.quantile(found, [0.025, 0.975]).tolist()


def mean_interval(values: np.ndarray) -> list[float] | None:
    """None for a single value."""
    return bootstrap_interval(values, np.mean) if len(values) > 1 else None


def share_interval(successes: int, trials: int) -> list[float]:
    """Wilson's, which stays honest at 0% and 100%."""
    weight = _NORMAL_QUANTILE**2
    centre = (successes + weight / 2) / (trials + weight)
    spread = math.sqrt(weight * (successes * (trials - successes) / trials + weight / 4))
    return [
        max(centre - spread / (trials + weight), 0),
        min(centre + spread / (trials + weight), 1),
    ]
