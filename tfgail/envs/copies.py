"""Environments whose copies are scarce, or all alike."""

import itertools
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from tfgail.core.errors import UserError
from tfgail.envs.guard import guarded

_COMPARED_RESETS = 8
_STAGGER = 101


def make_copies(
    make: Callable[[], gymnasium.Env], count: int, first: gymnasium.Env | None = None
) -> list[gymnasium.Env]:
    """Makes `count` environments, or as many as can exist at once, which is at least one."""
    envs = [make() if first is None else first]
    while len(envs) < count and not isinstance(envs[0], Loan):
        try:
            envs.append(make())
        except UserError:
            break
    return envs


def innermost(env: gymnasium.Env) -> Any:
    """Returns the simulator inside all wrappers, of either kind."""
    inner = getattr(env.unwrapped, "py_environment", env.unwrapped)
    while (deeper := vars(inner).get("_env")) is not None:
        inner = deeper
    return innermost(inner) if inner is not env and isinstance(inner, gymnasium.Env) else inner


class OnlyCopy:
    """The one instance of an environment, which training and evaluation take turns with.

    Attributes:
        env: The environment.
        user: The `Loan` that reset it last.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.user: Loan | None = None


class Loan(gymnasium.Wrapper):
    """One user's access to an `OnlyCopy`. Closing it leaves the environment open."""

    def __init__(self, only: OnlyCopy) -> None:
        super().__init__(only.env)
        self._only = only

    @property
    def was_interrupted(self) -> bool:
        """Whether another user has reset the environment since this one did."""
        return self._only.user is not self

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._only.user = self
        return self.env.reset(**arguments)

    def close(self) -> None:
        pass


def start_alike(first: gymnasium.Env, second: gymnasium.Env) -> bool:
    """Returns whether two copies go through the same varied starts, in spite of their seeds."""
    starts = []
    for index in range(_COMPARED_RESETS):
        start, other = (
            guarded(lambda env=env, seed=seed: env.reset(seed=seed)[0])
            for env, seed in ((first, None if index else 0), (second, None if index else 1))
        )
        if not data_equivalence(start, other, exact=True):
            return False
        starts.append(repr(start))
    return any(a != b for a, b in itertools.pairwise(starts))


class Staggered(gymnasium.Wrapper):
    """Makes a seed select one of the starts of an environment that has a fixed seed of its own."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        for _ in range((seed or 0) % _STAGGER):
            self.env.reset(options=options)
        return self.env.reset(seed=seed, options=options)
