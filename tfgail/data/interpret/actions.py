"""Encodes actions that were logged as words, and applies the user's choice of action type."""

import unicodedata
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import ActionNames
from tfgail.core.episode import each
from tfgail.core.errors import UserError
from tfgail.core.frames import Frames
from tfgail.data.interpret.roles import Arrays
from tfgail.data.request import Request, abbreviated


def encode_actions(sequences: list[Arrays], request: Request) -> ActionNames | None:
    """Replaces each sequence's actions by numbers, and returns the words that they stand for."""
    acting = [arrays for arrays in sequences if "actions" in arrays]
    found: dict[tuple[Any, ...], set[str]] = {}
    for arrays in acting:
        actions = arrays["actions"] = each(lambda x: _in_memory(x, request), arrays["actions"])
        parts = (
            [((), actions)] if isinstance(actions, np.ndarray) else tree.flatten_with_path(actions)
        )
        for path, leaf in parts:
            if _is_words(leaf):
                found.setdefault(path, set()).update(leaf.flat)
    words = {path: _vocabulary(spellings, request) for path, spellings in found.items()}
    if words or request.options.action_type:

        def encoded(path: tuple[Any, ...], leaf: np.ndarray) -> np.ndarray:
            if path in words and _is_words(leaf):
                index = {_folded(word): number for number, word in enumerate(words[path])}
                return np.reshape([index[_folded(word)] for word in leaf.flat], leaf.shape)
            return _typed(leaf, request.options.action_type)

        for arrays in acting:
            arrays["actions"] = tree.map_structure_with_path(encoded, arrays["actions"])
    if not words:  # Actions that are numbers already can be given their words.
        is_single = acting and isinstance(acting[0]["actions"], np.ndarray)
        return _checked_names(acting, request) if is_single else None
    if () in words:
        return words[()]
    return {"/".join(map(str, path)): names for path, names in words.items()}


def _checked_names(acting: list[Arrays], request: Request) -> tuple[str, ...] | None:
    names = tuple(request.options.action_names or ())
    for actions in (arrays["actions"] for arrays in acting if names):
        is_index = np.isin(actions, range(len(names))) | (actions != actions)
        if not is_index.all():
            raise UserError(
                f"--action_names has {len(names)} words, for the actions 0 to {len(names) - 1}, "
                f"and it has the action {actions[~is_index][0]}"
            )
    return names or None


def _in_memory(leaf: Any, request: Request) -> Any:
    if isinstance(leaf, Frames):
        request.spend(leaf.nbytes, "actions")
    return np.asarray(leaf)


def _is_words(leaf: np.ndarray) -> bool:
    return leaf.dtype == object and leaf.size > 0 and isinstance(leaf.flat[0], str)


def _folded(word: str) -> str:
    return unicodedata.normalize("NFKC", word).strip().casefold()


def _vocabulary(spellings: set[str], request: Request) -> tuple[str, ...]:
    """Words that differ only in letter case, Unicode form or surrounding spaces are one action."""
    words = {_folded(word): word.strip() for word in sorted(spellings)}
    if "" in words:
        raise UserError("its actions are words, and some steps have none")
    given = tuple(request.options.action_names or ())
    if unknown := sorted(words.keys() - set(map(_folded, given))) if given else []:
        raise UserError(f"it has the action {words[unknown[0]]!r}, which --action_names lacks")
    return given or tuple(words[key] for key in sorted(words))


def describe_words(names: ActionNames) -> str:
    """Returns the index of each word, as in "0 = left, 1 = right"."""
    if isinstance(names, dict):
        return "; ".join(f"{key}: {describe_words(words)}" for key, words in names.items())
    return ", ".join(abbreviated([f"{index} = {word}" for index, word in enumerate(names)]))


def _typed(actions: np.ndarray, action_type: str | None) -> np.ndarray:
    if action_type is None or actions.dtype.kind not in "biuf" or not actions.size:
        return actions
    if action_type == "continuous":
        return actions.astype(np.float32)
    if (wrong := actions != np.round(actions)).any():
        raise UserError(
            f"--action_type discrete needs whole numbers, and one is {actions[wrong][0]}"
        )
    return actions.astype(np.int64)
