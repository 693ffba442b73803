"""Environments for the tests of worker processes and of the step budget."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit


class Counted(CartPoleEnv):
    """Appends a byte to the file `log` at every step, in whichever process takes it."""

    def __init__(self, log, render_mode=None):
        super().__init__(render_mode=render_mode)
        self._log = log

    def step(self, action):
        with open(self._log, "ab") as log:
            log.write(b".")
        return super().step(action)


def counted(log, render_mode=None):
    return TimeLimit(Counted(log, render_mode), 50)


class Slow(CartPoleEnv):
    def __init__(self, draws_globally=False):
        super().__init__()
        self._draws_globally = draws_globally

    def step(self, action):
        time.sleep(0.002)
        return super().step(np.random.randint(2) if self._draws_globally else action)


class Everything(gymnasium.Env):
    """Nested observations with an image and a text, and episodes of differing lengths."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(9), spaces.Box(-9, 9, (2,), np.float64)]),
        word=spaces.Text(9),
    )
    action_space = spaces.Dict(move=spaces.Box(-1, 1, (2,), np.float32), stop=spaces.Discrete(2))

    def __init__(self, fault=None, parent=None):
        self._fault = fault if parent != os.getpid() else None
        if self._fault == "make":
            raise RuntimeError("no licence")

    def _observe(self, move):
        draw = self.np_random.integers
        image = draw(256, size=(4, 4, 3), dtype=np.uint8)
        return {"image": image, "pair": (draw(9), np.float64(move)), "word": "x" * draw(1, 9)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe([0, 0]), {}

    def step(self, action):
        if self._fault == "raise":
            raise ValueError("bad joint")
        if self._fault == "crash":
            os._exit(7)
        ends = bool(action["stop"]) and self.np_random.random() < 0.5
        reward = self.np_random.random()
        return self._observe(action["move"]), reward, ends, False, {"success": reward > 0.8}
