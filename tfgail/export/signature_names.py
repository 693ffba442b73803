"""The names that the arrays of observations and actions have in an export's signatures."""

import itertools
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import tensorflow as tf
from tf_agents.utils import nest_utils

# The outputs that tell how far an action can be relied on. No action may have one of these names.
VALID, NOVELTY = STATUS_OUTPUTS = ("valid", "novelty")


def input_names(nest: Any, prefix: str, reserved: Iterable[str] = ()) -> list[str]:
    """Returns a distinct identifier for each array, which every runtime spells in the same way.

    Args:
        nest: The arrays, or their specs. The names are in the order of `tf.nest.flatten`.
        prefix: The name of a single array, and the start of the names of a tuple's arrays.
        reserved: The names that the signature's other inputs have.
    """
    paths = joined_paths(nest, prefix)
    return _distinct([_identifier(path) for path in paths], paths, reserved)


def output_names(nest: Any, prefix: str, reserved: Iterable[str] = ()) -> list[str]:
    """Returns a distinct name for each array. Unlike an input's, it may be any text."""
    paths = joined_paths(nest, prefix)
    return _distinct(paths, paths, reserved, ignore_case=False)


def state_names(state: Any) -> list[str]:
    """Returns the names of the arrays of a policy's state."""
    return [f"state_{index}" for index in range(len(tf.nest.flatten(state)))]


def memory_inputs(states: Collection[str]) -> list[str]:
    """Returns the names of the inputs that a policy takes because it has these state arrays."""
    return [*states, "is_first"] if states else []


def joined_paths(nest: Any, prefix: str) -> list[str]:
    """Returns the keys that lead to each array, joined by slashes."""
    if not tf.nest.is_nested(nest):
        return [prefix]
    start = "" if isinstance(nest, dict) else f"{prefix}_"
    return [start + path for path, _ in nest_utils.flatten_with_joined_paths(nest)]


def _identifier(path: str) -> str:
    folded = "".join(letter if letter.isascii() else letter.casefold() for letter in path)
    plain = unicodedata.normalize("NFKD", folded).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", re.sub(r"\W+$", "", plain))
    is_legal = name[:1].isalpha() and not keyword.iskeyword(name) and name != "self"
    return name if is_legal else f"arg_{name}"


def _distinct(
    names: list[str], paths: list[str], reserved: Iterable[str], *, ignore_case: bool = True
) -> list[str]:
    """Numbers the names that are taken. A key that needed no change has the first claim.

    A TensorFlow graph cannot hold two inputs whose names differ only in case.
    """
    fold = str.lower if ignore_case else str
    taken, wanted, result = set(map(fold, reserved)), set(map(fold, names)), list(names)
    for index in sorted(range(len(names)), key=lambda i: names[i] != paths[i]):
        if fold(names[index]) in taken:
            numbered = (f"{names[index]}_{number}" for number in itertools.count(2))
            result[index] = next(x for x in numbered if fold(x) not in taken | wanted)
        taken.add(fold(result[index]))
    return result
