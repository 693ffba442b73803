"""Finds the instruction in an observation, and the words that it uses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
import tree

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves
from tfgail.core.errors import UserError
from tfgail.networks.preprocessor import Preprocessor, Splitter
from tfgail.networks.transformer.text_embedding import vocabulary_of


class Instruction(NamedTuple):
    """What an encoder needs to read an instruction.

    Attributes:
        place: The index of its leaf in the observation without the mask, or None if there is none.
        skip: The indices of the leaves that the preprocessor should leave alone: it and any text.
        vocabulary: The known words, if it is text.
        has_state: Whether any leaf is neither skipped nor an image.
    """

    place: int | None
    skip: list[int]
    vocabulary: tuple[str, ...]
    has_state: bool


def read_instruction(
    observation_spec: Any,
    splitter: Splitter | None,
    name: str | None,
    vocabulary: Sequence[str] | None,
    demonstrations: Demonstrations | None,
) -> Instruction:
    """Finds the leaf `name`, and the words of `vocabulary` or else of the demonstrations."""
    seen = Preprocessor(observation_spec, None, splitter, standardize=False).spec.observation
    parts, index = tf.nest.flatten(seen), _find(seen, name)
    skip = [i for i, part in enumerate(parts) if i == index or specs.is_text(part)]
    has_state = any(i not in skip and not specs.is_image(x) for i, x in enumerate(parts))
    if index is None or not specs.is_text(parts[index]):
        return Instruction(index, skip, (), has_state)
    if vocabulary is None:
        if demonstrations is None:
            raise UserError("To read text, the network needs demonstrations or a vocabulary.")
        leaf = [id(x) for x in tf.nest.flatten(observation_spec)].index(id(parts[index]))
        vocabulary = [x for e in demonstrations.episodes for x in leaves(e.observations)[leaf]]
    return Instruction(index, skip, tuple(vocabulary_of(vocabulary)), has_state)


def _find(spec: Any, name: str | None) -> int | None:
    """Returns the index of the leaf `name`: by default the text, or else an "embedding"."""
    parts = [("/".join(map(str, path)), part) for path, part in tree.flatten_with_path(spec)]
    names = [path for path, _ in parts]
    if name is not None:
        if name not in names:
            raise UserError(f"The instruction {name!r} is none of the observations {names}.")
        return names.index(name)
    found = [path for path, part in parts if specs.is_text(part)]
    found = found or [path for path in names if "embedding" in path.lower()]
    if len(found) > 1:
        raise UserError(
            f"Each of {found} could be the instruction. Name one with "
            "tfgail.RoboticsTransformer.instruction or tfgail.FlowAgent.instruction."
        )
    return names.index(found[0]) if found else None
