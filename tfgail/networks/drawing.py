"""Repeatable noise for acting, which every export format can compute."""

from typing import Any

import tensorflow as tf

from tfgail.storage.tracking import Unstored

DRAWING_VARIABLE = "drawing_options"


class Drawing(Unstored):
    """Reads scaled rows from a table of noise. Its two options can change after tracing.

    Args:
        temperature: The factor on each row.
    """

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature, self.first_row = temperature, 0
        self._options = tf.Variable([float(temperature), 0], trainable=False, name=DRAWING_VARIABLE)

    def change(self, temperature: float, first_row: int) -> None:
        self.temperature, self.first_row = temperature, first_row
        self._options.assign([float(temperature), float(first_row)])

    def __call__(self, table: Any, index: tf.Tensor) -> tf.Tensor:
        """Returns the noise of each draw, given the number of earlier draws in its episode."""
        temperature, first_row = tf.unstack(self._options)
        rows = (index + tf.cast(first_row, tf.int32)) % table.shape[0]
        return temperature * tf.gather(table, rows)
