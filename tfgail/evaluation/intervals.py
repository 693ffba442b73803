"""95% confidence intervals."""

import math

import numpy as np

_NORMAL_QUANTILE = 1.959964
_RESAMPLES = 2000


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Returns the percentile bootstrap interval, which suits skewed returns, or None for one."""
    if len(values) < 2:
        return None
    random = np.random.default_rng(0)
    means = [random.choice(values, len(values)).mean() for _ in range(_RESAMPLES)]
    return np.quantile(means, [0.025, 0.975]).tolist()


def wilson_interval(successes: int, trials: int) -> list[float]:
    """Returns the Wilson score interval of a success rate, which is valid at 0% and 100% too."""
    weight = _NORMAL_QUANTILE**2
    centre = (successes + weight / 2) / (trials + weight)
    half_width = math.sqrt(weight * (successes * (trials - successes) / trials + weight / 4))
    return [
        max(centre - half_width / (trials + weight), 0),
        min(centre + half_width / (trials + weight), 1),
    ]
