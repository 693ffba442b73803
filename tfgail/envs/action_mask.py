"""The key of an observation that marks the legal actions."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree
from tf_agents.specs import BoundedArraySpec

from tfgail.core import specs
from tfgail.core.errors import UserError, nearest

# The value of `action_mask` that enforces none, even where one is evident.
NO_MASK = "none"
_USUAL_NAMES = re.compile(r"mask|legal|valid|avail|allowed|feasible|permitted", re.IGNORECASE)
_INVERTED_NAMES = re.compile(r"illegal|invalid|unavail|disallowed|infeasible", re.IGNORECASE)
# These names, less their punctuation, can mean nothing else.
_PLAIN_NAMES = re.compile(
    r"legal|(legal|valid|avail(able)?|allowed|feasible|permitted)(actions?|moves?)(masks?)?"
    r"|(legal|actions?|moves?)?masks?"
)
# A log may have a few steps whose mask came late. Under any other name it must have none.
_MAX_FORBIDDEN = 0.02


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


def possible_masks(observation_spec: Any, action_spec: Any) -> list[str]:
    """Returns the keys that have the name and the size of a mask of legal actions."""
    found: list[str] = []
    for key in mask_keys(observation_spec):
        is_inside = any(key.startswith(f"{outer}/") for outer in found)
        if not _INVERTED_NAMES.search(key) and not is_inside:
            with contextlib.suppress(UserError):
                check_mask(key, observation_spec, action_spec)
                found.append(key)
    return found


def evident_mask(
    keys: Sequence[str], action_spec: Any, observations: Any, actions: Any = None
) -> str | None:
    """Returns the one of `keys` that is evidently a mask of legal actions, if just one is.

    It holds zeros and ones, and always allows something. Unless its name settles the matter, it
    must also have forbidden some actions, none of which was taken.

    Args:
        keys: The keys that have the right size.
        action_spec: The spec of an action.
        observations: A batch of observations.
        actions: The actions that an expert took on them, or None.
    """
    evident = []
    for key in keys:
        masks = [np.reshape(x, (len(x), -1)) for x in tree.flatten(_paths(observations)[key])]
        if not all(np.isin(x, (0, 1)).all() and x.any(1).mean() > 0.5 for x in masks):
            continue
        forbidden = None if actions is None else _forbidden(masks, actions, action_spec)
        if _PLAIN_NAMES.fullmatch(re.sub(r"[^a-z]", "", key.rpartition("/")[2].lower())):
            evident += [key] * ((forbidden or 0) <= _MAX_FORBIDDEN)
        elif forbidden == 0 and sum((x == 0).any(1).sum() for x in masks) >= 1 / _MAX_FORBIDDEN:
            evident.append(key)
    return evident[0] if len(evident) == 1 else None


def _forbidden(masks: list[np.ndarray], actions: Any, action_spec: Any) -> float:
    """Returns the fraction of the steps whose action the masks forbid."""
    pairs = zip(tree.flatten(actions), tree.flatten(action_spec), strict=True)
    discrete = [(action, spec) for action, spec in pairs if not specs.is_continuous(spec)]
    is_legal = np.ones(len(masks[0]), bool)
    for mask, (action, spec) in zip(masks, discrete, strict=False):
        low, high = (np.ravel(x).astype(int) for x in specs.bounds(spec))
        counts = high - low + 1
        # A mask lists each number's values in turn, or gives each number a row of equal length.
        widths = counts if counts.sum() == mask.shape[1] else np.full_like(counts, counts.max())
        columns = np.reshape(action, (len(mask), -1)) - low + np.cumsum(widths) - widths
        is_legal &= np.take_along_axis(mask, columns.clip(0, mask.shape[1] - 1), 1).all(1)
    return float(1 - is_legal.mean())


def mask_keys(observation_spec: Any) -> list[str]:
    """Returns the keys with a mask's name, whatever their size."""
    return [key for key in _paths(observation_spec) if _USUAL_NAMES.search(key)]


def widened(action_spec: Any, key: str, observation_spec: Any) -> Any:
    """Returns an inferred action spec with all of the mask's actions, demonstrated or not."""
    masks = tree.flatten(_paths(observation_spec).get(key, ()))

    def widen(spec: Any) -> Any:
        size = specs.size(masks.pop(0)) if masks and not specs.is_continuous(spec) else 0
        if spec.shape or spec.minimum < 0 or not size or spec.maximum >= size:
            return spec
        return BoundedArraySpec((), spec.dtype, 0, size - 1, spec.name)

    return tree.map_structure(widen, action_spec)
