"""Changes to batches of images, [N, height, width, channels]."""

import tensorflow as tf


def fitted_size(height: int, width: int, side: int) -> tuple[int, int]:
    """Returns the same proportions, with `side` as the longer side."""
    scale = side / max(height, width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def resized(images: tf.Tensor, size: tuple[int, ...]) -> tf.Tensor:
    """Averages blocks first where it shrinks much, so that no pixel is skipped."""
    if tuple(images.shape[1:3]) == size:
        return images
    block = min(images.shape[1] // size[0], images.shape[2] // size[1])
    if block > 1:
        images = tf.nn.avg_pool2d(images, block, block, "VALID")
    return tf.image.resize(images, size)


def shifted(images: tf.Tensor, shifts: tf.Tensor) -> tf.Tensor:
    """Moves each image by its [down, right] in pixels, repeating the edges (Yarats et al. 2021)."""
    for axis in (1, 2):
        size = images.shape[axis]
        index = tf.clip_by_value(tf.range(size) - shifts[:, axis - 1, None], 0, size - 1)
        images = tf.gather(images, index, axis=axis, batch_dims=1)
    return images
