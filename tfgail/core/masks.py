"""Separates the mask of legal actions from an observation."""

import dataclasses
from collections.abc import Mapping
from typing import Any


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
