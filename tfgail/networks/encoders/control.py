"""The encoder of `FlowAgent`: recent states, cameras and an instruction."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import ends, specs
from tfgail.networks.encoders.base import Encoder
from tfgail.networks.encoders.keypoints import KeypointEncoder
from tfgail.networks.instructions import Instruction
from tfgail.networks.layers import Dense
from tfgail.networks.preprocessor import Features, Preprocessor
from tfgail.networks.transformer.text_embedding import TextEmbedding

_INSTRUCTION_SIZE = 32
_MAX_PRODUCTS = 64


class ControlEncoder(Encoder):
    """Concatenates the last `history` states, each camera's keypoints and the instruction's vector.

    Cameras give only their present image, unless there is no state to show how things move. An
    episode's first frame stands in for those before it.

    Args:
        preprocessor: The preprocessor whose features it reads.
        history: The number of frames that it reads, the present one included.
        angles: The columns of the vector that are angles. Their sine and cosine take their place.
            In a small state, so do their products with each other number, since a position in a
            turned frame is a sum of those.
        instruction: Where the instruction is, and its words.
        make_camera: Takes an image's shape and the width of the instruction's vector.

    Attributes:
        reads_past_images: Whether the history holds images, for lack of a state.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        *,
        history: int,
        angles: Sequence[int],
        instruction: Instruction,
        make_camera: Callable[[Sequence[int], int], KeypointEncoder],
    ) -> None:
        super().__init__(spec := preprocessor.spec)
        self.max_history = history if history > 1 else None
        self._history, self._instruction_index = history, instruction.place
        self._instruction: Any = None
        if instruction.place is not None:
            leaf = tf.nest.flatten(spec.observation)[instruction.place]
            if specs.is_text(leaf):
                self._instruction = TextEmbedding(instruction.vocabulary, _INSTRUCTION_SIZE)
            else:
                self._instruction = Dense(specs.size(leaf), _INSTRUCTION_SIZE)
        instruction_size = 0 if instruction.place is None else _INSTRUCTION_SIZE
        self._cameras = [make_camera(image.shape, instruction_size) for image in spec.images]
        state_size = spec.vector.shape[0]
        self._angles = tuple(angles)
        self._others = tuple(column for column in range(state_size) if column not in angles)
        periods = preprocessor.periods[list(angles)]
        self._radians = (2 * math.pi / np.where(periods, periods, 2 * math.pi)).astype(np.float32)
        self._normalizer: Any = preprocessor.normalizer
        self._has_state = bool(state_size) or not self._cameras
        self.reads_past_images = not self._has_state
        camera_size = sum(camera.size for camera in self._cameras)
        products = 2 * len(angles) * len(self._others)
        self._has_products = products <= _MAX_PRODUCTS
        state_size += len(angles) + self._has_products * products
        self._frame_size = state_size if self._has_state else camera_size
        self.size = history * self._frame_size + self._has_state * camera_size + instruction_size
        if history > 1:
            self.state_spec = {
                "frames": tf.TensorSpec([history - 1, self._frame_size]),
                "started": tf.TensorSpec([1]),
            }

    def stored_parts(self) -> dict[str, Any]:
        return {"instruction": self._instruction, "cameras": self._cameras}

    def unroll(
        self, features: Features, step_type: Any, state: Any, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        frame = self._frame(features)
        if self._history == 1:
            return self._joined(frame[:, None], features), state
        steps, outputs = step_type.shape[1], []
        frames = tf.reshape(frame, [-1, steps, 1, self._frame_size])
        if state is None:
            state = {"frames": 0.0, "started": 0.0}
        for time in range(steps):
            is_later = tf.cast(step_type[:, time, None] != ends.FIRST, tf.float32)
            # ONNX cannot convert an ellipsis inside the branch that plans.
            keep = (is_later * state["started"])[:, :, None]
            present = tf.tile(frames[:, time], [1, self._history - 1, 1])
            stack = tf.concat([keep * state["frames"] + (1 - keep) * present, frames[:, time]], 1)
            state = {"frames": stack[:, 1:], "started": tf.ones_like(is_later)}
            outputs.append(stack)
        stacks = tf.reshape(tf.stack(outputs, 1), [-1, self._history, self._frame_size])
        return self._joined(stacks, features), state

    def _frame(self, features: Features) -> tf.Tensor:
        """Returns what the history keeps of each frame."""
        if not self._has_state:
            return tf.concat(self._keypoints(features), -1)
        if not self._angles:
            return features.vector
        radians = tf.gather(self._normalizer.scale, list(self._angles)) * self._radians
        angles = tf.gather(features.vector, list(self._angles), axis=1) * radians
        others = tf.gather(features.vector, tf.constant(list(self._others), tf.int32), axis=1)
        turns = math.sqrt(2) * tf.concat([tf.sin(angles), tf.cos(angles)], -1)
        if not self._has_products:
            return tf.concat([others, turns], -1)
        products = [others * turn[:, None] for turn in tf.unstack(turns, axis=1)]
        return tf.concat([others, turns, *products], -1)

    def _joined(self, stacks: tf.Tensor, features: Features) -> tf.Tensor:
        parts = tf.unstack(stacks, axis=1)
        if self._has_state:
            parts += self._keypoints(features)
        if self._instruction is not None:
            parts.append(self._embedded(features))
        return tf.concat(parts, -1)

    def _keypoints(self, features: Features) -> list[tf.Tensor]:
        instruction = self._embedded(features) if self._instruction and self._cameras else None
        pairs = zip(self._cameras, features.images, strict=True)
        return [camera(image, instruction) for camera, image in pairs]

    def _embedded(self, features: Features) -> tf.Tensor:
        value = tf.nest.flatten(features.observation)[self._instruction_index]
        if value.dtype == tf.string:
            return self._instruction(value)
        size = value.shape[1:].num_elements()
        vector = tf.reshape(tf.cast(value, tf.float32), [-1, size])
        return self._instruction(tf.math.l2_normalize(vector, -1) * size**0.5)
