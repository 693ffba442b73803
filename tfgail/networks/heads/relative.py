"""A head that learns position targets as offsets from the state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.specs.tensor_spec import BoundedTensorSpec

from tfgail.core import specs
from tfgail.networks.heads.base import Head
from tfgail.networks.heads.nested import head_for
from tfgail.networks.preprocessor import Features, Preprocessor


class Anchor(NamedTuple):
    """Column `action` lies from `low` to `high` above `slope` times column `state`."""

    action: int
    state: int
    slope: float
    low: float
    high: float


class RelativeHead(Head):
    """Adds each target's anchor to the action of another head, which learns only the offsets.

    A target is mostly the position itself, and the small step that matters drowns in the error of
    copying that. An offset also stays within its recorded range, so no command is a wild jump.

    Args:
        spec: The tensor spec of the action.
        anchors: The numbers that are relative. A state's number is a column of the vector.
        leaf_head: Makes the head for one array of the offsets.
    """

    def __init__(
        self, spec: Any, anchors: Sequence[Anchor], leaf_head: Callable[[Any], Head]
    ) -> None:
        super().__init__(spec)
        low, high = self.codec.low.copy(), self.codec.high.copy()
        self._states, self._slopes = np.zeros(len(low), np.int32), np.zeros(len(low), np.float32)
        is_offset = np.isin(np.arange(len(low)), [x.action for x in anchors])
        for x in anchors:
            self._states[x.action], self._slopes[x.action] = x.state, x.slope
            low[x.action], high[x.action] = x.low, x.high
        leaves = tf.nest.flatten(spec)
        edges = np.cumsum([specs.size(leaf) for leaf in leaves])[:-1]
        # An array's own spec would pass its angles on, and an offset does not wrap.
        offsets = [
            BoundedTensorSpec(x.shape, x.dtype, *(b.reshape(x.shape) for b in bounds))
            if relative.any()
            else x
            for x, relative, *bounds in zip(
                leaves, *(np.split(row, edges) for row in (is_offset, low, high)), strict=True
            )
        ]
        self._head = head_for(tf.nest.pack_sequence_as(spec, offsets), leaf_head)
        self._middle = self._head.codec.center
        self.size, self.weight_prior = self._head.size, self._head.weight_prior

    def stored_parts(self) -> dict[str, Any]:
        return {"offsets": self._head}

    def connect(self, preprocessor: Preprocessor) -> None:
        self._statistics: Callable[[], Any] = lambda: preprocessor.normalizer

    def read(self, output: tf.Tensor, mask: Any) -> tf.Tensor:
        return self._head.read(output, mask)

    def condition(self, output: tf.Tensor, features: Features) -> tf.Tensor:
        """Appends the anchors."""
        normalizer = self._statistics()
        states = normalizer.denormalize(features.vector[:, : normalizer.mean.shape[0]])
        anchors = self._slopes * tf.gather(states, self._states, axis=1)
        return tf.concat([self.read(output, features.mask), anchors], -1)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        own, anchors = self._split(output)
        return self.codec.clip(self._head.mode(own) + anchors)

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        own, anchors = self._split(output)
        return self.codec.clip(self._head.sample(own, seed) + anchors)

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._head.log_prob(*self._with_offsets(output, action))

    def loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._head.loss(*self._with_offsets(output, action))

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        return self._head.entropy(self._split(output)[0])

    def probabilities(self, output: tf.Tensor) -> list[tf.Tensor | None]:
        return self._head.probabilities(output[:, : self.size])

    def distribution(self, output: tf.Tensor, outer_shape: list[Any]) -> Any:
        own, anchors = self._split(output)
        parts = tf.nest.flatten(self._head.distribution(own, outer_shape))
        shifts = tf.nest.flatten(self.codec.unflatten(anchors, outer_shape))
        shifted = [
            tfp.distributions.TransformedDistribution(part, tfp.bijectors.Shift(shift))
            if shift.dtype.is_floating
            else part
            for part, shift in zip(parts, shifts, strict=True)
        ]
        return tf.nest.pack_sequence_as(self.codec.spec, shifted)

    def set_std(self, std: Any) -> None:
        self._head.set_std(std)

    def _split(self, output: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(output, [self.size, self.codec.width], -1)

    def _with_offsets(self, output: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        own, anchors = self._split(output)
        return own, self._head.codec.clip(self.codec.nearest(action - anchors, self._middle))
