"""The key of an observation that marks the legal actions."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree
from tf_agents.specs import BoundedArraySpec

from tfgail.core import specs
from tfgail.core.errors import UserError, nearest

_USUAL_NAMES = re.compile(r"mask|legal|valid|avail|allowed", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class MaskSplitter:
    """An `observation_and_action_constraint_splitter` that takes the mask from under `key`.

    The networks get the other keys or, where there is only one, its value.

    Attributes:
        key: The mask's key. A nested one is named by its path, as in "state/legal".
    """

    key: str

    def __call__(self, observation: Any) -> tuple[Any, Any]:
        rest, mask = _without(observation, self.key)
        return next(iter(rest.values()), mask) if len(rest) < 2 else rest, mask


def _without(nest: Mapping[str, Any], path: str) -> tuple[dict[str, Any], Any]:
    rest = dict(nest)
    if path in rest:
        return rest, rest.pop(path)
    key = next(key for key in rest if path.startswith(f"{key}/"))
    inner, mask = _without(rest.pop(key), path.removeprefix(f"{key}/"))
    return rest | {key: inner} if inner else rest, mask


def _paths(nest: Any) -> dict[str, Any]:
    """Returns every part of nested dicts, at any depth, by its path."""
    found: dict[str, Any] = {}
    for key, part in nest.items() if isinstance(nest, Mapping) else ():
        found |= {str(key): part} | {f"{key}/{path}": x for path, x in _paths(part).items()}
    return found


def _choices(action_spec: Any) -> list[set[int]]:
    """Returns the sizes that a mask may have, for each discrete array of the action."""
    discrete = [spec for spec in tree.flatten(action_spec) if not specs.is_continuous(spec)]
    counts = [high - low + 1 for low, high in map(specs.bounds, discrete)]
    return [{int(x.sum()), int(x.max() * x.size)} for x in counts if np.isfinite(x).all()]


def check_mask(key: str, observation_spec: Any, action_spec: Any) -> None:
    """Raises a `UserError` unless `key` holds one entry for each value of each discrete action."""
    parts, choices = _paths(observation_spec), _choices(action_spec)
    if not parts:
        raise UserError(
            f"--action_mask {key} needs observations that are dicts, with the mask under that key. "
            "A wrapper in tfgail.train.env_wrappers can add it."
        )
    if key not in parts:
        raise UserError(
            f"--action_mask: the observations have no key {key!r}, only "
            f"{', '.join(map(repr, parts))}.{nearest(key, parts)}"
        )
    if not choices:
        raise UserError("--action_mask needs discrete actions, and these are continuous.")
    sizes = [specs.size(spec) for spec in tree.flatten(parts[key])]
    if len(sizes) != len(choices) or any(a not in b for a, b in zip(sizes, choices, strict=True)):
        found, wanted = (" + ".join(map(str, x)) for x in (sizes, map(min, choices)))
        raise UserError(
            f"The mask {key!r} has {found} entries, but it needs one for each of the action's "
            f"{wanted} values."
        )


def likely_mask(observation_spec: Any, action_spec: Any) -> str | None:
    """Returns a key that has the name and the size of a mask of legal actions, if there is one."""
    choices = _choices(action_spec)
    for key, spec in _paths(observation_spec).items():
        if len(choices) == 1 and _USUAL_NAMES.search(key) and specs.size(spec) in choices[0]:
            return key
    return None


def widened(action_spec: Any, key: str, observation_spec: Any) -> Any:
    """Returns an inferred action spec with all of the mask's actions, demonstrated or not."""
    masks = tree.flatten(_paths(observation_spec).get(key, ()))

    def widen(spec: Any) -> Any:
        size = specs.size(masks.pop(0)) if masks and not specs.is_continuous(spec) else 0
        if spec.shape or spec.minimum < 0 or not size or spec.maximum >= size:
            return spec
        return BoundedArraySpec((), spec.dtype, 0, size - 1, spec.name)

    return tree.map_structure(widen, action_spec)
