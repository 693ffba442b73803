"""95% confidence intervals. SciPy's statistics are slow to import, so each function does that."""

import numpy as np


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Returns the percentile bootstrap interval, which suits skewed returns, or None for one."""
    from scipy.stats import bootstrap

    if len(values) < 2:
        return None
    found = bootstrap([values], np.mean, n_resamples=2000, batch=100, method="percentile", rng=0)
    return list(map(float, found.confidence_interval))


def wilson_interval(successes: int, trials: int) -> list[float]:
    """Returns the Wilson score interval of a success rate, which is valid at 0% and 100% too."""
    from scipy.stats import binomtest

    return list(map(float, binomtest(successes, trials).proportion_ci(method="wilson")))
