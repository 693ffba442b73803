"""FiLM and TokenLearner, the two layers that RT-1 adds to its image encoder."""

from typing import Any

import tensorflow as tf

from tfgail.networks.layers import Dense
from tfgail.storage.names import Module

_TOKEN_LEARNER_WIDTH = 64


class FiLM(Module):
    """Scales and shifts each channel by the instruction (Perez et al. 2018).

    It starts as the identity, so that pretrained features pass unchanged. Without an instruction,
    that is with a `context_size` of 0, it stays the identity.
    """

    def __init__(self, context_size: int, channels: int) -> None:
        super().__init__()
        self._dense = Dense(context_size, 2 * channels, gain=0.0) if context_size else None

    def stored_parts(self) -> dict[str, Any]:
        return {"modulation": self._dense}

    def __call__(self, x: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        if self._dense is None:
            return x
        scale, shift = tf.split(self._dense(context)[:, None, None], 2, -1)
        return x * (1 + scale) + shift


class TokenLearner(Module):
    """Sums [N, positions, channels] under a few learned attention maps (Ryoo et al. 2021)."""

    def __init__(self, channels: int, tokens: int) -> None:
        super().__init__()
        self._hidden = Dense(channels, _TOKEN_LEARNER_WIDTH)
        self._maps = Dense(_TOKEN_LEARNER_WIDTH, tokens)

    def stored_parts(self) -> dict[str, Any]:
        return {"hidden": self._hidden, "maps": self._maps}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        logits = tf.transpose(self._maps(tf.nn.relu(self._hidden(x))), [0, 2, 1])
        return tf.nn.softmax(logits) @ x
