"""Gives a policy its instructions as vectors."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfgail.core.errors import UserError

Embed = Callable[[str], np.ndarray]


def embedded(observation: Any, is_text: Callable[[Any], bool], embed: Callable[[Any], Any]) -> Any:
    """Replaces each `key` that holds text with `key_embedding`."""
    if not hasattr(observation, "items") or not any(map(is_text, observation.values())):
        raise UserError("text_encoder is set, but no key of the observations holds text.")
    return dict(
        (f"{key}_embedding", embed(part)) if is_text(part) else (key, part)
        for key, part in observation.items()
    )


class EmbeddedText(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env, embed: Embed) -> None:
        super().__init__(env)
        self._embed = embed
        vector = spaces.Box(-np.inf, np.inf, embed("").shape, np.float32)
        self.observation_space = spaces.Dict(
            embedded(env.observation_space, lambda x: isinstance(x, spaces.Text), lambda _: vector)
        )

    def observation(self, observation: Any) -> Any:
        return embedded(observation, lambda x: isinstance(x, str), self._embed)
