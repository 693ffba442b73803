"""EnvPool's compiled simulators, behind Gymnasium's vector interface."""

import importlib.util
import operator
import os
import warnings
from typing import Any

import gymnasium
import numpy as np

# Gymnasium's families that EnvPool reimplements, and whether a step is worth a second thread.
_THREADED = {"classic_control": False, "toy_text": False, "box2d": True, "mujoco": True}
# EnvPool leaves these tasks' contact forces at zero, and Gymnasium does not.
_DIFFERENT = ("Humanoid-v4", "HumanoidStandup-v4")
_OUTCOME = ("obs", "reward", "done", "elapsed_step")


def has_task(reference: gymnasium.Env) -> bool:
    """Whether EnvPool is installed and has the task of an unmodified Gymnasium environment."""
    if _family(reference) not in _THREADED or importlib.util.find_spec("envpool") is None:
        return False
    if len(reference.observation_space.shape or ()) > 1:  # EnvPool draws its own, other pictures.
        return False
    import envpool

    assert reference.spec is not None
    if reference.spec.id in _DIFFERENT or reference.spec.id not in envpool.list_all_envs():
        return False
    with warnings.catch_warnings(action="ignore"):
        spec = envpool.make_spec(reference.spec.id)
        theirs = spec.gymnasium_observation_space.shape, spec.gymnasium_action_space.shape
    return theirs == (reference.observation_space.shape, reference.action_space.shape)


def _family(reference: gymnasium.Env) -> str:
    return type(reference.unwrapped).__module__.removeprefix("gymnasium.envs.").split(".")[0]


class Pool:
    """EnvPool with the reference environment's spaces and time limit.

    The limit is kept here because EnvPool's own hides a termination that falls on the last step.
    """

    def __init__(self, reference: gymnasium.Env, num_envs: int) -> None:
        assert reference.spec is not None
        self.num_envs = num_envs
        self.single_observation_space = reference.observation_space
        self.single_action_space = reference.action_space
        self._task = reference.spec.id
        self._limit = reference.spec.max_episode_steps or np.inf
        cores = len(os.sched_getaffinity(0))
        self._threads = min(num_envs, cores) if _THREADED[_family(reference)] else 1
        self._timed_out = np.zeros(num_envs, bool)
        self._ids = np.arange(num_envs, dtype=np.int32)
        self._pool: Any = None

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict]:
        import envpool

        self._timed_out[:] = False
        with warnings.catch_warnings(action="ignore"):
            if self._pool is None or seed is not None:  # A pool takes its seed when it is made.
                self._pool = envpool.make_gymnasium(
                    self._task,
                    num_envs=self.num_envs,
                    num_threads=self._threads,
                    seed=int(np.random.default_rng(seed).integers(2**30)),
                    max_episode_steps=2**31 - 1,
                )
                self._action_type = self._pool.spec.action_array_spec["action"].dtype
                self._pick = operator.itemgetter(*map(self._pool._state_keys.index, _OUTCOME))
            return self._pool.reset()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Goes beneath EnvPool's `step`, whose packing costs more than a small task's physics."""
        self._pool._send([self._ids, self._ids, action.astype(self._action_type, order="C")])
        observation, reward, terminated, elapsed = self._pick(self._pool._recv())
        if self._timed_out.any():
            due = np.flatnonzero(self._timed_out).astype(np.int32)
            observation[due] = self._pool.reset(due)[0]
            reward[due], terminated[due], elapsed[due] = 0, False, 0
        truncated = elapsed >= self._limit
        self._timed_out = truncated & ~terminated
        return observation, reward, terminated, truncated

    def close(self) -> None:
        self._pool = None
