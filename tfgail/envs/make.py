"""Makes Gymnasium environments from their ids."""

import contextlib
import importlib
import io
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium

from tfgail.core import extras
from tfgail.core.errors import UserError
from tfgail.envs import babyai

_EXTRAS = ("mujoco", "box2d")
_ROBOTICS = ("AdroitHand", "AntMaze", "Fetch", "FrankaKitchen", "Hand", "PointMaze")
_PUSH_T = "gym_pusht/"
_PUSH_T_INSTALL = (
    "pip install --no-deps gym-pusht==0.1.8 'pymunk<7' cffi pycparser shapely "
    "'opencv-python-headless<4.12'"
)


def make(env_id: str, kwargs: Mapping[str, Any] | None = None) -> gymnasium.Env:
    """Calls `gymnasium.make`, after importing the package that registers a known task."""
    purpose, name = f"The environment {env_id!r}", env_id.rpartition(":")[2]
    is_grid = name.startswith(babyai.PREFIXES)
    if is_grid:
        extras.need("minigrid", "minigrid", purpose)
    elif env_id.startswith(_ROBOTICS) and env_id not in gymnasium.registry:
        with contextlib.redirect_stderr(io.StringIO()):  # It prints its release notes.
            extras.need("gymnasium_robotics", "mujoco", purpose)
    elif name.startswith(_PUSH_T):
        try:
            importlib.import_module("gym_pusht.envs")
        except ImportError as error:  # It asks for a newer pygame than TF-Agents allows.
            raise UserError(f"{purpose} needs its simulator. Run: {_PUSH_T_INSTALL}") from error
    try:
        with warnings.catch_warnings():
            # Demonstrations belong to the version they were recorded on.
            warnings.filterwarnings("ignore", ".*out of date")
            env = gymnasium.make(env_id, **(kwargs or {}))
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        for extra in _EXTRAS:
            absent = isinstance(error, gymnasium.error.DependencyNotInstalled)
            if absent and extra in str(error).lower():
                raise extras.missing(extra, purpose) from error
        raise UserError(
            f"Cannot make the environment {env_id!r}: {error}\n"
            "Give a Gymnasium id, module:Id for an environment that a module registers, or "
            "module:function."
        ) from error
    return babyai.PixelObservation(env) if is_grid else env


def time_limit(env: gymnasium.Env) -> int | None:
    """Returns the environment's time limit, or None if no wrapper says it."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    limits.append(env.max_episode_steps if is_py_environment(env) else None)  # type: ignore[attr-defined]
    return min(filter(None, limits), default=None)


def is_py_environment(env: gymnasium.Env) -> bool:
    """Returns whether a TF-Agents environment runs behind the Gymnasium interface."""
    return hasattr(env.unwrapped, "py_environment")


def succeeded(env: gymnasium.Env, reward: float, info: Mapping[str, Any]) -> bool | None:
    """Returns whether this step is a success, or None if the task does not define success."""
    flag = info.get("success", info.get("is_success"))
    if flag is not None:
        return bool(flag)
    return reward > 0 if babyai.is_level(env) else None
