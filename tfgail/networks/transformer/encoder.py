"""The transformer as an encoder of the stack."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core import ends
from tfgail.networks.actor import episode_indices
from tfgail.networks.augmentation import Augmentation
from tfgail.networks.encoders.base import Encoder
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Features
from tfgail.networks.transformer.attention import CausalTransformer
from tfgail.networks.transformer.observation_tokenizer import ObservationTokenizer


class TransformerEncoder(Encoder):
    """Tokenizes each frame, and attends to the last `frames` frames of its episode.

    Without a state it reads whole windows. With one it reads a single new frame, and the state
    holds the tokens of the earlier ones. `RoboticsTransformer` describes the settings.

    Attributes:
        make_augmentation: Takes whether it is training, and returns that step's random changes.
    """

    def __init__(
        self,
        spec: Features,
        backbone: Part,
        *,
        vocabulary: Sequence[str],
        frames: int,
        width: int,
        layers: int,
        heads: int,
        hidden: int,
        dropout: float,
        state_noise: float,
        jitter: float,
    ) -> None:
        super().__init__(spec)
        self.size, self.max_history, self.jit_compile = width, frames, False
        self._tokenizer = tokenizer = ObservationTokenizer(spec, backbone, vocabulary, width)
        self.make_augmentation = functools.partial(Augmentation, 0, None)
        self._attention = CausalTransformer(frames, tokenizer.tokens, width, layers, heads, hidden)
        self._dropout, self._state_noise, self._jitter = dropout, state_noise, jitter
        self.state_spec = {}
        if frames > 1:
            self.state_spec = {
                "seen": tf.TensorSpec([frames - 1]),
                "tokens": tf.TensorSpec([frames - 1, tokenizer.tokens, width]),
            }

    def stored_parts(self) -> dict[str, Any]:
        return {"tokenizer": self._tokenizer, "attention": self._attention}

    @property
    def image_sizes(self) -> list[tuple[int, int]]:
        return self._tokenizer.image_sizes

    def unroll(
        self, features: Features, step_type: Any, state: Any, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        if state is None:
            return self._encode_window(features, step_type, training), None
        tokens = self._tokenizer(features)[:, None]
        continues = tf.cast(step_type != ends.FIRST, tf.float32)
        seen = tf.ones_like(continues)
        if self.state_spec:
            tokens = tf.concat([state["tokens"], tokens], 1)
            seen = tf.concat([state["seen"] * continues, seen], 1)
            state = {"seen": seen[:, 1:], "tokens": tokens[:, 1:]}
        visible = tf.tile(seen[:, None], [1, self.max_history, 1])
        return self._attention(tokens, visible, tf.identity)[:, -1], state

    def _encode_window(self, features: Features, step_type: tf.Tensor, training: bool) -> tf.Tensor:
        frames, augmentation = step_type.shape[1], self.make_augmentation(training)
        tokens = self._tokenizer(
            features._replace(
                images=tuple(augmentation.jitter(x, self._jitter, frames) for x in features.images),
                vector=augmentation.add_noise(features.vector, self._state_noise),
            )
        )
        episode = episode_indices(step_type)
        visible = (episode[:, :, None] == episode[:, None]) & ends.is_step(step_type)[:, None]
        encoded = self._attention(
            tf.reshape(tokens, [-1, frames, *tokens.shape[1:]]),
            visible,
            functools.partial(augmentation.dropout, rate=self._dropout),
        )
        return tf.reshape(encoded, [-1, self.size])
