"""Finds the instruction in an observation, and the words that it uses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
import tree

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves
from tfgail.core.errors import UserError
from tfgail.networks.backbones.text import vocabulary_of
from tfgail.networks.preprocessor import Preprocessor, Splitter


class Instruction(NamedTuple):
    """What an encoder needs to read an instruction.

    Attributes:
        place: The index of its leaf in the observation without the mask, or None if there is none.
        vocabulary: The known words, if it is text.
        needs_statistics: Whether any other leaf is more than text or an image with a fixed range.
    """

    place: int | None
    vocabulary: tuple[str, ...]
    needs_statistics: bool


def read_instruction(
    features: Any,
    splitter: Splitter | None,
    name: str | None,
    vocabulary: Sequence[str] | None,
    demonstrations: Demonstrations | None,
) -> Instruction:
    """Finds the feature `name`, and the words of `vocabulary` or else of the demonstrations."""
    seen = Preprocessor(features, None, splitter, standardize=False).features
    parts, index = tf.nest.flatten(seen), _find(seen, name)
    others = (x for i, x in enumerate(parts) if i != index and x.kind != "text")
    needs_statistics = any(not (x.pixels and x.pixels.white) for x in others)
    if index is None or parts[index].kind != "text":
        return Instruction(index, (), needs_statistics)
    if vocabulary is None:
        if demonstrations is None:
            raise UserError("To read text, the network needs demonstrations or a vocabulary.")
        leaf = [x.name for x in tf.nest.flatten(features)].index(parts[index].name)
        vocabulary = [x for e in demonstrations.episodes for x in leaves(e.observations)[leaf]]
    return Instruction(index, tuple(vocabulary_of(vocabulary)), needs_statistics)


def _find(features: Any, name: str | None) -> int | None:
    """Returns the index of the leaf `name`: by default the text, or else an "embedding"."""
    parts = [("/".join(map(str, path)), part) for path, part in tree.flatten_with_path(features)]
    names = [path for path, _ in parts]
    if name is not None:
        if name not in names:
            raise UserError(f"The instruction {name!r} is none of the observations {names}.")
        return names.index(name)
    found = [path for path, part in parts if part.kind == "text"]
    found = found or [path for path in names if "embedding" in path.lower()]
    if len(found) > 1:
        raise UserError(
            f"Each of {found} could be the instruction. Name one with "
            "tfgail.RoboticsTransformer.instruction or tfgail.FlowAgent.instruction."
        )
    return names.index(found[0]) if found else None
