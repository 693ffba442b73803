"""Times calls side by side."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def medians(calls: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """Returns the seconds of each call. They take turns, after one turn that is not counted."""
    seconds = np.zeros((repeats + 1, len(calls)))
    for turn, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[index]()
        seconds[turn, index] = time.perf_counter() - start
    return np.median(seconds[1:], 0).tolist()
