"""Keras layers that are built when they are made, and that name their stored variables."""

import math
from typing import Any

import tensorflow as tf

_Normal = tf.keras.initializers.RandomNormal


def normal_variable(shape: list[int], stddev: float, name: str) -> tf.Variable:
    return tf.Variable(tf.random.normal(shape, stddev=stddev), name=name)


def static_shape(x: tf.Tensor) -> list[Any]:
    """Returns the shape, as Python integers wherever they are known."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


class Dense(tf.keras.layers.Dense):
    """A dense layer whose kernel starts with a standard deviation of `gain` / sqrt(`inputs`)."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__(outputs, kernel_initializer=_Normal(stddev=gain / math.sqrt(inputs)))
        self.build([None, inputs])

    def stored_parts(self) -> dict[str, tf.Variable]:
        return {"kernel": self.kernel, "bias": self.bias}

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """Flattens the outer axes, since Keras' `tensordot` adds operations on shapes."""
        flat = super().call(tf.reshape(x, [-1, x.shape[-1]]))
        return tf.reshape(flat, [*static_shape(x)[:-1], self.units])


class Conv2D(tf.keras.layers.Conv2D):
    """A padded 3 x 3 convolution. Further keywords go to Keras."""

    def __init__(self, inputs: int, outputs: int, **options: Any) -> None:
        super().__init__(outputs, 3, padding="same", **options)
        self.build([None, None, None, inputs])

    def stored_parts(self) -> Any:
        return {"kernel": self.kernel, "bias": self.bias} if self.use_bias else self.kernel


class LayerNorm(tf.keras.layers.LayerNormalization):
    """Layer normalisation over the last axis, with a gain and no bias."""

    def __init__(self, width: int) -> None:
        super().__init__(epsilon=1e-5, center=False)
        self.build([None, width])
        self._width = width

    def stored_parts(self) -> dict[str, tf.Variable]:
        return {"gain": self.gamma}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        flat = super().__call__(tf.reshape(x, [-1, self._width]))
        return tf.reshape(flat, static_shape(x))


class GroupNorm(tf.keras.layers.GroupNormalization):
    """Group normalisation (Wu and He 2018) of a feature map, with one group."""

    def __init__(self, channels: int) -> None:
        super().__init__(groups=1, epsilon=1e-5)
        self.build(tf.TensorShape([None, None, None, channels]))

    def stored_parts(self) -> dict[str, tf.Variable]:
        return {"gain": self.gamma, "bias": self.beta}
