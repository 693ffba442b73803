"""Sentences as words."""

import tensorflow as tf


def words_of(sentences: tf.Tensor) -> tf.RaggedTensor:
    """Splits [N] sentences into lower-case words, without their punctuation."""
    lower = tf.strings.lower(sentences, "utf-8")
    return tf.strings.split(tf.strings.regex_replace(lower, r"[^\pL\pN\pM]+", " "))


def bag_of_words(sentences: tf.Tensor, width: int) -> tf.Tensor:
    """Counts each sentence's words in `width` columns, which the words' hashes pick."""
    words = words_of(sentences)
    columns = tf.one_hot(tf.strings.to_hash_bucket_fast(words.flat_values, width), width)
    return tf.math.unsorted_segment_sum(columns, words.value_rowids(), tf.size(sentences))
