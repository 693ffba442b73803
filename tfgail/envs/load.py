"""Loads a Gymnasium id as a TF-Agents environment."""

import functools
from collections.abc import Mapping
from typing import Any

import gymnasium

from tfgail.core.errors import check_integers
from tfgail.envs import envpool_vector
from tfgail.envs.environment import Environment
from tfgail.envs.make import make as make_one
from tfgail.envs.make import time_limit
from tfgail.envs.text_embedding import TextEncoder


def load_environment(
    env_id: str,
    *,
    num_envs: int | None = None,
    seed: int | None = None,
    use_envpool: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    text_encoder: TextEncoder | None = None,
) -> Environment:
    """Returns a `PyEnvironment` in which a time limit keeps discount 1 and a termination has 0.

    Args:
        env_id: Any Gymnasium id, `module:Id` included.
        num_envs: The batch size, or None for a single, unbatched environment.
        seed: The seed of the first reset.
        use_envpool: Lets a batch run on EnvPool if it is installed, has the task, and
            `env_kwargs` change nothing but the time limit.
        env_kwargs: Keyword arguments for `gymnasium.make`; `max_episode_steps` sets the time limit.
        text_encoder: A function from a sentence to a vector, such as a `SentenceEncoder`. Each
            `key` of the observation that holds text becomes `key_embedding`.
    """
    if num_envs is not None:
        check_integers(1, num_envs=num_envs)
    kwargs = dict(env_kwargs or {})
    make = functools.partial(make_one, env_id, kwargs, text_encoder)
    first = make()
    simulator: Any
    if (
        num_envs
        and use_envpool
        and kwargs.keys() <= {"max_episode_steps"}
        and envpool_vector.has_task(first)
    ):
        simulator = envpool_vector.EnvPoolVector(first, num_envs)
        first.close()
    else:
        simulator = gymnasium.vector.SyncVectorEnv(
            [lambda: first] + [make] * ((num_envs or 1) - 1), copy=False
        )
    return Environment(
        simulator, batched=num_envs is not None, time_limit=time_limit(first), seed=seed
    )
