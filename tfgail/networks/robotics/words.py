"""Instructions as vectors, through a vocabulary that is learned from the data."""

import collections
from collections.abc import Iterable, Sequence

import tensorflow as tf

from tfgail.networks.robotics.layers import Dense, weights
from tfgail.ops.text import words_of

_MOST_WORDS = 10_000
_LONGEST = 64


def vocabulary_of(sentences: Iterable[str]) -> list[str]:
    """The commonest words first."""
    found = words_of(tf.constant(sorted(set(sentences)), tf.string)).flat_values.numpy()
    return [word.decode() for word, _ in collections.Counter(found).most_common(_MOST_WORDS)]


class Words(tf.Module):
    """Maps [N] sentences to [N, size]. Unknown words share one vector; word order counts."""

    def __init__(self, vocabulary: Sequence[str], size: int) -> None:
        super().__init__()
        known = tf.constant(["", *vocabulary])
        indices = tf.lookup.KeyValueTensorInitializer(known, tf.range(len(known)))
        self._table = tf.lookup.StaticHashTable(indices, 0)
        self._vectors = weights([len(known), size], 1.0, "words")
        self._places = weights([_LONGEST, size], 0.1, "places")
        self._mix = Dense(size, size, gain=1.4)

    def __call__(self, sentences: tf.Tensor) -> tf.Tensor:
        distinct, index = tf.unique(sentences)
        words = words_of(distinct).to_tensor()[:, :_LONGEST]
        x = tf.gather(self._vectors, self._table.lookup(words))
        x = tf.nn.relu(self._mix(x + self._places[: tf.shape(words)[1]]))
        present = tf.cast(words != "", tf.float32)[..., None]
        total = tf.reduce_sum(x * present, 1)
        return tf.gather(total * tf.math.rsqrt(tf.maximum(tf.reduce_sum(present, 1), 1.0)), index)
