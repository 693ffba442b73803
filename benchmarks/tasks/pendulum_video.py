"""Pendulum as stacks of grey frames, and videos of a script that swings it up."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation

import tfgail
from tfgail.data.builtin import SCRIPTS
from tfgail.data.recording import one_episode

_SIDE, _FRAMES, _VIDEOS = 84, 3, 50


class _PendulumCamera(gymnasium.ObservationWrapper):
    """Shows the pendulum in grey, without the arrow that would give the action away."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1", render_mode="rgb_array"))
        pendulum: Any = self.unwrapped
        self._pendulum, pendulum.screen_dim = pendulum, 2 * _SIDE
        self.observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        self._pendulum.last_u = None
        green = self._pendulum.render()[..., 1].astype(np.uint16)
        rows = green[::2] + green[1::2]
        return ((rows[:, ::2] + rows[:, 1::2]) // 4).astype(np.uint8)


def pendulum_video() -> gymnasium.Env:
    return FrameStackObservation(_PendulumCamera(), _FRAMES)


def pendulum_videos() -> Any:
    """Returns script-generated episodes, whose actions state_only.gin never reads."""

    def script(env: Any) -> Any:
        return lambda _: SCRIPTS["Pendulum-v1"][0](env.unwrapped._get_obs())

    with pendulum_video() as env:
        return tfgail.Demonstrations(one_episode(env, script, seed) for seed in range(_VIDEOS))
