"""95% confidence intervals."""

import math

import numpy as np

_NORMAL_QUANTILE = 1.959964
_RESAMPLES = 2000


def mean_interval(values: np.ndarray) -> list[float] | None:
    """The percentile bootstrap's, which suits skewed returns; None for a single value."""
    if len(values) < 2:
        return None
    random = np.random.default_rng(0)
    means = [random.choice(values, len(values)).mean() for _ in range(_RESAMPLES)]
    return np.quantile(means, [0.025, 0.975]).tolist()


def share_interval(successes: int, trials: int) -> list[float]:
    """Wilson's, which stays honest at 0% and 100%."""
    weight = _NORMAL_QUANTILE**2
    centre = (successes + weight / 2) / (trials + weight)
    spread = math.sqrt(weight * (successes * (trials - successes) / trials + weight / 4))
    return [
        max(centre - spread / (trials + weight), 0),
        min(centre + spread / (trials + weight), 1),
    ]
