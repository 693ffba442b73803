"""EnvPool's compiled simulators, behind Gymnasium's vector interface."""

import functools
import importlib.metadata
import importlib.util
import warnings
from typing import Any

import gymnasium
import numpy as np

from tfgail.adapters.envpool_internals import RawStepper
from tfgail.core.errors import notice
from tfgail.runtime import machine

# The tasks whose whole episodes the tests compare with Gymnasium's, contacts included. EnvPool
# leaves the v4 humanoids' contact forces at zero, lets Pendulum turn past its speed limit, and
# embeds another version of Box2D.
CLASSIC_TASKS = (
    *("Acrobot-v1", "CartPole-v0", "CartPole-v1"),
    *("MountainCar-v0", "MountainCarContinuous-v0"),
)
_BODIES = ("Ant", "HalfCheetah", "Hopper", "InvertedPendulum", "Swimmer", "Walker2d")
MUJOCO_TASKS = (
    *(f"{body}-v{version}" for body in _BODIES for version in (4, 5)),
    *("Humanoid-v5", "HumanoidStandup-v5"),
)
# The EnvPool that those tests ran on, and the MuJoCo inside it. Older MuJoCos take the greater of
# two contact margins where this one adds them, which changes where episodes end.
_ENVPOOL_VERSION, _MUJOCO_VERSION = "1.2.5", "3.6"


def has_task(reference: gymnasium.Env) -> bool:
    """Returns whether EnvPool is installed and reproduces an unmodified environment."""
    task = reference.spec and reference.spec.id
    is_standard = type(reference.unwrapped).__module__.startswith("gymnasium.envs.")
    if not (is_standard and importlib.util.find_spec("envpool")):
        return False
    return task in CLASSIC_TASKS or (task in MUJOCO_TASKS and has_same_mujoco())


@functools.cache
def has_same_mujoco() -> bool:
    """Returns whether EnvPool embeds the installed MuJoCo, and says so once if it does not."""
    envpool, mujoco = map(importlib.metadata.version, ("envpool", "mujoco"))
    if envpool == _ENVPOOL_VERSION and mujoco.startswith(f"{_MUJOCO_VERSION}."):
        return True
    notice(
        f"EnvPool {envpool} may simulate contacts otherwise than MuJoCo {mujoco}, so training runs "
        "on Gymnasium, which is slower. To use EnvPool, run: "
        f"pip install envpool=={_ENVPOOL_VERSION} 'mujoco=={_MUJOCO_VERSION}.*'"
    )
    return False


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
        self._threads = min(num_envs, machine.cores()) if self._task in MUJOCO_TASKS else 1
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
