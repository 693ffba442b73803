"""The backbone of an instruction, which is text or a pretrained model's embedding."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfgail.core import specs
from tfgail.networks.layers import Dense, normal_variable
from tfgail.ops.text import words_of
from tfgail.storage.names import Module

_MAX_VOCABULARY = 10_000
_MAX_SENTENCE_WORDS = 64


def vocabulary_of(sentences: Iterable[str]) -> list[str]:
    """Returns the distinct words, with the commonest first."""
    found = words_of(tf.constant(sorted(set(sentences)), tf.string)).flat_values.numpy()
    return [word.decode() for word, _ in collections.Counter(found).most_common(_MAX_VOCABULARY)]


class InstructionBackbone(Module):
    """Maps N instructions to [N, size].

    Args:
        spec: The spec of one instruction.
        vocabulary: The known words, if it is text.
        text_size: The width of a text's vector.
        embedding_size: The width that an embedding is projected to, or None to keep its own.
    """

    def __init__(
        self, spec: Any, vocabulary: Sequence[str], text_size: int, embedding_size: int | None
    ) -> None:
        super().__init__()
        self._layer: Any
        if specs.is_text(spec):
            self._layer, self.size = TextEmbedding(vocabulary, text_size), text_size
        else:
            self._layer = Dense(specs.size(spec), embedding_size) if embedding_size else None
            self.size = embedding_size or specs.size(spec)

    def stored_parts(self) -> dict[str, Any]:
        return {} if self._layer is None else self._layer.stored_parts()

    def __call__(self, instruction: tf.Tensor) -> tf.Tensor:
        if instruction.dtype != tf.string:
            size = instruction.shape[1:].num_elements()
            vector = tf.reshape(tf.cast(instruction, tf.float32), [-1, size])
            instruction = tf.math.l2_normalize(vector, -1) * size**0.5
        return instruction if self._layer is None else self._layer(instruction)


class TextEmbedding(Module):
    """Maps [N] sentences to [N, size]. Unknown words share one vector; word order counts."""

    def __init__(self, vocabulary: Sequence[str], size: int) -> None:
        super().__init__()
        self.words = ("", *vocabulary)
        known = tf.constant(self.words)
        indices = tf.lookup.KeyValueTensorInitializer(known, tf.range(len(known)))
        self._table = tf.lookup.StaticHashTable(indices, 0)
        self.embeddings = normal_variable([len(known), size], 1.0, "embeddings")
        self._positions = normal_variable([_MAX_SENTENCE_WORDS, size], 0.1, "positions")
        self._mix = Dense(size, size, gain=1.4)

    def stored_parts(self) -> dict[str, object]:
        return {"embeddings": self.embeddings, "positions": self._positions, "mix": self._mix}

    def __call__(self, sentences: tf.Tensor) -> tf.Tensor:
        distinct, index = tf.unique(sentences)
        words = words_of(distinct).to_tensor()[:, :_MAX_SENTENCE_WORDS]
        x = tf.gather(self.embeddings, self._table.lookup(words))
        x = tf.nn.relu(self._mix(x + self._positions[: tf.shape(words)[1]]))
        present = tf.cast(words != "", tf.float32)[..., None]
        total = tf.reduce_sum(x * present, 1)
        return tf.gather(total * tf.math.rsqrt(tf.maximum(tf.reduce_sum(present, 1), 1.0)), index)
