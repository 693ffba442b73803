"""Histograms of each number of the states and actions, for the expert and for a policy."""

import math
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Nest
from tfgail.data.findings import numbers, sample
from tfgail.reports import charts

_BINS = 24
_MAX_COLUMNS, _MAX_CLASSES = 400, 200


def profiles(
    expert: Demonstrations | None, policy: Demonstrations | None = None, *, replayed: bool = False
) -> dict[str, Any]:
    """Returns them as JSON. A policy that was `replayed` on recorded states has only actions."""
    sides = {"expert": expert, "policy": policy}
    found: dict[str, Any] = {}
    for field in ("observations", "actions"):
        if replayed and field == "observations":
            continue
        samples = {side: _columns(each, field) for side, each in sides.items() if each is not None}
        samples = {side: columns for side, columns in samples.items() if columns}
        names = list(next(iter(samples.values()), {}))[:_MAX_COLUMNS]
        found[field] = {
            "sides": list(samples),
            "columns": {n: histogram([x[n] for x in samples.values() if n in x]) for n in names},
        }
    words = expert and expert.action_names
    found["actions"]["words"] = words if isinstance(words, dict) else {"action": words or ()}
    return {"profiles": found}


def figures(profile: dict[str, Any]) -> list[charts.Chart]:
    """Returns a chart for each column of one field of `profiles`."""
    return [
        charts.histogram(name, low, high, fractions, profile.get("words", {}).get(name, ()))
        for name, (low, high, fractions) in profile["columns"].items()
    ]


def names_of(nest: Nest, whole: str) -> list[str]:
    """Returns the names of the columns that `numbers` gives."""
    parts, names = tree.flatten_with_path(nest), []
    for place in numbers(nest)[0]:
        path, array = parts[place]
        name, size = "/".join(map(str, path)) or whole, math.prod(array.shape[1:])
        names += [f"{name}[{index}]" for index in range(size)] if array.ndim > 1 else [name]
    return names


def _columns(demonstrations: Demonstrations, field: str) -> dict[str, np.ndarray]:
    names = names_of(getattr(demonstrations.episodes[0], field), field.removesuffix("s"))
    return dict(zip(names, sample(demonstrations, field).T, strict=True))


def histogram(sides: list[np.ndarray]) -> tuple[float, float, list[list[float]]]:
    """Returns the range, and each side's fraction in each bin. Whole numbers get a bin each."""
    low, high = float(min(x.min() for x in sides)), float(max(x.max() for x in sides))
    choices = high - low < _MAX_CLASSES and all((x == np.round(x)).all() for x in sides)
    bins = int(high - low) + 1 if choices else _BINS
    span = (low - 0.5, high + 0.5) if choices or high - low < 1e-6 * abs(high) else (low, high)
    return low, high, [(np.histogram(x, bins, span)[0] / len(x)).round(4).tolist() for x in sides]
