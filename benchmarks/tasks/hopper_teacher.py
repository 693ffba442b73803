"""Berkeley CS 285's Hopper expert: `--expert benchmarks.tasks.hopper_teacher:act`.

The environment variable HOPPER_TEACHER names its weights, cs285/experts/Hopper.pkl.
"""

import functools
import os
from typing import Any

import numpy as np

from tfgail.data import pickles


@functools.cache
def _network() -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    with open(os.environ["HOPPER_TEACHER"], "rb") as file:
        policy = pickles.load(file)["GaussianPolicy"]
    moments, hidden = policy["obsnorm"]["Standardizer"], policy["hidden"]["FeedforwardNet"]
    mean = moments["mean_1_D"]
    deviation = np.sqrt(np.maximum(moments["meansq_1_D"] - mean**2, 0)) + 1e-6
    layers = [hidden[name] for name in sorted(hidden)] + [policy["out"]]
    return mean, deviation, [layer["AffineLayer"] for layer in layers]


def act(observation: np.ndarray) -> np.ndarray:
    mean, deviation, (*hidden, last) = _network()
    x = (observation - mean) / deviation
    for layer in hidden:
        x = np.tanh(x @ layer["W"] + layer["b"])
    return np.asarray(x @ last["W"] + last["b"])[0]
