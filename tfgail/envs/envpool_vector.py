"""EnvPool's compiled simulators, behind Gymnasium's vector interface."""

import importlib.util
import os
import warnings
from typing import Any

import gymnasium
import numpy as np

from tfgail.adapters.envpool_internals import RawStepper

# The Gymnasium families that EnvPool reimplements, and whether their steps gain from threads.
_THREADED = {"classic_control": False, "toy_text": False, "box2d": True, "mujoco": True}
# EnvPool leaves these tasks' contact forces at zero, and Gymnasium does not.
_MISMATCHED = ("Humanoid-v4", "HumanoidStandup-v4")


def has_task(reference: gymnasium.Env) -> bool:
    """Returns whether EnvPool is installed and reimplements an unmodified environment."""
    if _family(reference) not in _THREADED or importlib.util.find_spec("envpool") is None:
        return False
    if len(reference.observation_space.shape or ()) > 1:  # EnvPool renders different images.
        return False
    import envpool

    assert reference.spec is not None
    if reference.spec.id in _MISMATCHED or reference.spec.id not in envpool.list_all_envs():
        return False
    with warnings.catch_warnings(action="ignore"):
        spec = envpool.make_spec(reference.spec.id)
        shapes = spec.gymnasium_observation_space.shape, spec.gymnasium_action_space.shape
    return shapes == (reference.observation_space.shape, reference.action_space.shape)


def _family(reference: gymnasium.Env) -> str:
    return type(reference.unwrapped).__module__.removeprefix("gymnasium.envs.").split(".")[0]


class EnvPoolVector:
    """An EnvPool with a Gymnasium environment's spaces and time limit.

    It applies the time limit itself, because EnvPool's own hides a termination on the last step.

    Args:
        reference: The Gymnasium environment to reproduce.
        num_envs: The batch size.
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
        self._pool: Any = None
        self._step: Any = None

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
                self._step = RawStepper(self._pool, self.num_envs)
            return self._pool.reset()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        observation, reward, terminated, elapsed = self._step(action)
        if self._timed_out.any():
            rows = np.flatnonzero(self._timed_out).astype(np.int32)
            observation[rows] = self._pool.reset(rows)[0]
            reward[rows], terminated[rows], elapsed[rows] = 0, False, 0
        truncated = elapsed >= self._limit
        self._timed_out = truncated & ~terminated
        return observation, reward, terminated, truncated

    def close(self) -> None:
        self._pool = self._step = None
