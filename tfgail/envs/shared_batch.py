"""The results of one step of a batch of environments, in memory that processes share."""

import mmap
import os
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_ALIGNMENT = 64


class SharedBatch:
    """Each process writes its own rows. Text has no fixed size, so it travels as a message.

    Args:
        space: One environment's observation space.
        size: The batch size.
        descriptor: A file in memory, which is given the length that the arrays need.
    """

    def __init__(self, space: gymnasium.Space, size: int, descriptor: int) -> None:
        self._space = space
        parts = [(x.shape, x.dtype) for x in _leaves(space, space) if x.shape is not None]
        parts += [((), np.float64), ((), bool), ((), bool)]
        lengths = [size * int(np.prod(shape)) * np.dtype(kind).itemsize for shape, kind in parts]
        offsets = np.cumsum([0, *(x + -x % _ALIGNMENT for x in lengths)])
        os.ftruncate(descriptor, offsets[-1])
        memory = mmap.mmap(descriptor, offsets[-1])
        self._arrays: list[np.ndarray] = [
            np.ndarray((size, *shape), kind, memory, offset)
            for (shape, kind), offset in zip(parts, offsets, strict=False)
        ]
        self._is_text = [x.shape is None for x in _leaves(space, space)]

    def write(self, rows: slice, observation: Any, *outcome: np.ndarray) -> list[Sequence[str]]:
        """Stores observations and any rewards, terminations and truncations. Returns the texts."""
        leaves = list(zip(_leaves(self._space, observation), self._is_text, strict=True))
        numbers = [leaf for leaf, is_text in leaves if not is_text]
        for array, value in zip(self._arrays, [*numbers, *outcome], strict=False):
            array[rows] = value
        return [leaf for leaf, is_text in leaves if is_text]

    def read(self, texts: Sequence[list[Sequence[str]]]) -> tuple[Any, ...]:
        """Returns views of all four, given each `write`'s texts in the order of their rows."""
        arrays = iter(self._arrays)
        joined = (sum(map(tuple, parts), ()) for parts in zip(*texts, strict=True))
        leaves = (next(joined if is_text else arrays) for is_text in self._is_text)
        return _packed(self._space, leaves), *arrays


def _leaves(space: gymnasium.Space, value: Any) -> list[Any]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [value]
    keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return [leaf for key in keys for leaf in _leaves(space[key], value[key])]


def _packed(space: gymnasium.Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _packed(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_packed(part, leaves) for part in space)
    return next(leaves)
