"""Environments as users write them, for the tests of `--env module:function`."""

import collections

import gin
import gymnasium
import numpy as np
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step as ts


@gin.configurable
class Corridor(PyEnvironment):
    """Walks right with action 1, and pays `pay` at the end. It gives up after ten steps."""

    def __init__(self, pay=1.0, seed=None):
        super().__init__(handle_auto_reset=True)
        self._pay, self._random = pay, np.random.default_rng(seed)

    def observation_spec(self):
        return ArraySpec((2,), np.float64)

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 1)

    def get_info(self):
        return {"success": self._place == 3}

    def _reset(self):
        self._place, self._time, self._noise = 0, 0, self._random.random()
        return ts.restart(np.array([0, self._noise]))

    def _step(self, action):
        assert action.dtype == np.int32
        self._place, self._time = self._place + action, self._time + 1
        observation = np.array([self._place, self._noise])
        if self._place == 3:
            return ts.termination(observation, self._pay)
        return (ts.truncation if self._time == 10 else ts.transition)(observation, 0.0)


def right(observation):
    return 1


class Licensed(Corridor):
    """At most `seats` can be made, even after some are closed."""

    seats = made = closed = 0

    def __init__(self):
        if Licensed.made >= Licensed.seats:
            raise RuntimeError("no licence is free")
        Licensed.made += 1
        super().__init__()

    def close(self):
        Licensed.closed += 1


class Misshapen(Corridor):
    """Its observation grows after the first step."""

    def _step(self, action):
        return ts.transition(np.zeros(3), 0.0)


Move = collections.namedtuple("Move", ["gear", "throttle"])


class Gears(PyEnvironment):
    """Pays for a gear that copies the cue, and a throttle that copies the level."""

    def __init__(self, pack=dict):
        super().__init__(handle_auto_reset=True)
        self._pack, self._random = pack, np.random.default_rng(0)

    def observation_spec(self):
        return collections.OrderedDict(
            level=ArraySpec((1,), np.float64),
            cue=BoundedArraySpec((), np.int32, 0, 2),
            legal=ArraySpec((3,), bool),
        )

    def action_spec(self):
        gear = BoundedArraySpec((), np.int32, 0, 2)
        return self._pack(gear=gear, throttle=BoundedArraySpec((1,), np.float64, -1, 1))

    def seed(self, seed):
        self._random = np.random.default_rng(seed)

    def _observe(self):
        cue, legal = self._random.integers(3, dtype=np.int32), self._random.random(3) < 0.5
        legal[cue] = True
        level = self._random.uniform(-0.8, 0.8, 1)
        self._seen = collections.OrderedDict(level=level, cue=np.array(cue), legal=legal)
        return self._seen

    def _reset(self):
        self._time = 0
        return ts.restart(self._observe())

    def _step(self, action):
        gear, throttle = (
            (action["gear"], action["throttle"]) if isinstance(action, dict) else action
        )
        assert self._seen["legal"][gear] and (gear.dtype, throttle.dtype) == (np.int32, np.float64)
        reward = (gear == self._seen["cue"]) - abs(throttle - self._seen["level"]).item()
        self._time += 1
        return (ts.truncation if self._time == 10 else ts.transition)(self._observe(), reward)


def tuple_gears():
    return Gears(Move)


def shift(observation):
    return {"gear": observation["cue"], "throttle": observation["level"]}


def tuple_shift(observation):
    return observation["cue"], observation["level"]


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


@gin.configurable
def short_pole(limit=7):
    return gymnasium.make("CartPole-v1", max_episode_steps=limit)
