"""Adds a small learned residual to a cloned policy's actions (Ankile et al. 2024)."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs.tensor_spec import BoundedTensorSpec

from tfgail.core.angles import angles_of
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.networks.action_codec import ActionCodec, continuous_columns
from tfgail.networks.heads.flow import decoder_for
from tfgail.storage.names import Module

# A number that the clone never changes can still move, as if by this fraction of its half range.
_MIN_CHANGE = 0.02


class Residual(Module):
    """Moves continuous actions, and adds to a choice's one-hot vector before taking its argmax.

    Args:
        action_spec: The tensor spec of the action.
        steps: The number of steps for which one residual is held.
        limit: The greatest residual of each number, as a multiple of its typical change over that
            many steps.

    Attributes:
        codec: The action's codec.
        spec: The spec of a residual, which lies between -1 and 1.
        strength: A variable that multiplies the greedy policy's residual. It is 0 until training
            starts, so that the first candidate for export is the clone itself.
    """

    def __init__(self, action_spec: Any, steps: int, limit: float) -> None:
        super().__init__()
        self.codec, self._decoder = ActionCodec(action_spec), decoder_for(action_spec)
        self._steps, self._limit = steps, limit
        self.spec = BoundedTensorSpec([self.codec.encoded_width], tf.float32, -1.0, 1.0)
        self._change = tf.Variable(tf.ones(self.spec.shape), trainable=False, name="change")
        self.strength = tf.Variable(0.0, trainable=False, name="residual_strength")

    def stored_parts(self) -> dict[str, Any]:
        return {"change": self._change, "strength": self.strength}

    def fit(self, episodes: Demonstrations) -> None:
        """Measures how much the episodes' actions change while one residual is held."""
        changes, turning = [], ActionCodec(self.codec.spec)
        turning.use_angles(angles_of(metadata_of(episodes).angles, "actions"), turning.spec)
        for episode in episodes.episodes:
            actions = self.codec.flatten(episode.actions)
            steps = np.minimum(np.arange(len(actions)) + self._steps, len(actions) - 1)
            later = turning.nearest(tf.gather(actions, steps), actions)
            changes.append((self.codec.encode(later) - self.codec.encode(actions)).numpy())
        typical = np.sqrt(np.square(np.concatenate(changes)).mean(0))
        self._change.assign(np.maximum(typical, _MIN_CHANGE))

    def __call__(self, action: tf.Tensor, residual: tf.Tensor, mask: Any) -> tf.Tensor:
        """Returns flat actions with the residual added, inside the bounds and the mask."""
        is_number = continuous_columns(self.codec.spec).astype(np.float32)
        scale = is_number * self._limit * self._change + (1 - is_number)
        moved = self.codec.encode(action) + scale * residual
        return self._decoder.mode(self._decoder.read(moved, mask))
