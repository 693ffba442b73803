"""Environments by their Gymnasium id."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium

from tfgail.core.errors import UserError, check_integers
from tfgail.envs import pool
from tfgail.envs.environment import Environment

_EXTRAS = ("mujoco", "box2d")


def load_environment(
    env_id: str,
    *,
    num_envs: int | None = None,
    seed: int | None = None,
    use_envpool: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Environment:
    """Returns a `PyEnvironment` in which a time limit keeps discount 1 and a termination has 0.

    Args:
        env_id: Any Gymnasium id, `module:Id` included.
        num_envs: The batch size, or None for a single, unbatched environment.
        seed: Seeds the first reset.
        use_envpool: Lets a batch run on EnvPool if it is installed, has the task, and
            `env_kwargs` change nothing but the time limit.
        env_kwargs: Passed to `gymnasium.make`; `max_episode_steps` sets the time limit.
    """
    if num_envs is not None:
        check_integers(1, num_envs=num_envs)
    kwargs = dict(env_kwargs or {})
    make = functools.partial(_make, env_id, kwargs)
    first = make()
    simulator: Any
    if num_envs and use_envpool and kwargs.keys() <= {"max_episode_steps"} and pool.has_task(first):
        simulator = pool.Pool(first, num_envs)
        first.close()
    else:
        simulator = gymnasium.vector.SyncVectorEnv(
            [lambda: first] + [make] * ((num_envs or 1) - 1), copy=False
        )
    time_limit = first.spec.max_episode_steps if first.spec else None
    return Environment(simulator, batched=num_envs is not None, time_limit=time_limit, seed=seed)


def _make(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings():
            # Demonstrations belong to the version they were recorded on.
            warnings.filterwarnings("ignore", ".*out of date")
            return gymnasium.make(env_id, **kwargs)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        missing = isinstance(error, gymnasium.error.DependencyNotInstalled)
        for extra in _EXTRAS:
            if missing and extra in str(error).lower():
                raise UserError(
                    f"The environment {env_id!r} needs tfgail's '{extra}' extra. In tfgail's "
                    f'folder, run: pip install ".[{extra}]"'
                ) from error
        raise UserError(
            f"Cannot make the environment {env_id!r}: {error}\n"
            "Give a Gymnasium id, or module:Id for an environment that a module registers."
        ) from error
