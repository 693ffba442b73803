"""Histograms of each number of the states and actions, for the expert and for a policy."""

import math
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, Metadata, metadata_of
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
    metadata = Metadata() if expert is None else metadata_of(expert)
    for field in ("observations", "actions"):
        if replayed and field == "observations":
            continue
        samples = {side: _columns(x, field, metadata) for side, x in sides.items() if x is not None}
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


def names_of(demonstrations: Demonstrations, field: str, metadata: Metadata) -> list[str]:
    """Returns the names of the columns that `numbers` gives, with any units that `metadata` has."""
    nest, whole = getattr(demonstrations.episodes[0], field), field.removesuffix("s")
    elements, units = (getattr(metadata, f"{whole}_{x}") for x in ("elements", "units"))
    parts, names = tree.flatten_with_path(nest), []
    for place in numbers(nest)[0]:
        keys, array = parts[place]
        path, size = "/".join(map(str, keys)), math.prod(array.shape[1:])
        name = path or whole
        own = [f"{name}[{index}]" for index in range(size)] if array.ndim > 1 else [name]
        # The words of a choice are looked up under its path.
        has_words = field == "actions" and metadata.action_names and array.ndim == 1
        if len(set(given := elements.get(path, ()))) == size and not has_words:
            own = [x if len(parts) == 1 or x == path else f"{path}/{x}" for x in given]
        if len(measured := units.get(path, ())) == size and not has_words:
            own = [f"{x} ({unit})" if unit else x for x, unit in zip(own, measured, strict=True)]
        names += own
    return names


def _columns(
    demonstrations: Demonstrations, field: str, metadata: Metadata
) -> dict[str, np.ndarray]:
    names = names_of(demonstrations, field, metadata)
    return dict(zip(names, sample(demonstrations, field).T, strict=True))


def histogram(sides: list[np.ndarray]) -> tuple[float, float, list[list[float]]]:
    """Returns the range, and each side's fraction in each bin. Whole numbers get a bin each."""
    low, high = float(min(x.min() for x in sides)), float(max(x.max() for x in sides))
    choices = high - low < _MAX_CLASSES and all((x == np.round(x)).all() for x in sides)
    bins = int(high - low) + 1 if choices else _BINS
    span = (low - 0.5, high + 0.5) if choices or high - low < 1e-6 * abs(high) else (low, high)
    return low, high, [(np.histogram(x, bins, span)[0] / len(x)).round(4).tolist() for x in sides]
