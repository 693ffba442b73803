"""Replaces the text in observations with pretrained sentence embeddings."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfgail.core.errors import UserError

TextEncoder = Callable[[str], np.ndarray]


def embed_text(
    observation: Any, is_text: Callable[[Any], bool], text_encoder: Callable[[Any], Any]
) -> Any:
    """Replaces each `key` of a dict that holds text with `key_embedding`."""
    if not hasattr(observation, "items") or not any(map(is_text, observation.values())):
        raise UserError("text_encoder is set, but no key of the observations holds text.")
    return dict(
        (f"{key}_embedding", text_encoder(part)) if is_text(part) else (key, part)
        for key, part in observation.items()
    )


class TextEmbeddingWrapper(gymnasium.ObservationWrapper):
    """Applies `embed_text` to an environment's observations and its observation space."""

    def __init__(self, env: gymnasium.Env, text_encoder: TextEncoder) -> None:
        super().__init__(env)
        self._text_encoder = text_encoder
        vector = spaces.Box(-np.inf, np.inf, text_encoder("").shape, np.float32)
        self.observation_space = spaces.Dict(
            embed_text(
                env.observation_space, lambda x: isinstance(x, spaces.Text), lambda _: vector
            )
        )

    def observation(self, observation: Any) -> Any:
        return embed_text(observation, lambda x: isinstance(x, str), self._text_encoder)
