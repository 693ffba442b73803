"""Converts single environments between TF-Agents' interface and Gymnasium's.

tfgail steps every environment through Gymnasium's, which tells the two kinds of end apart.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import gym
import gymnasium
import numpy as np
import tree
from tf_agents.environments import TFPyEnvironment, gym_wrapper, wrappers
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.trajectories import time_step as ts

from tfgail.core import ends
from tfgail.core.errors import UserError
from tfgail.envs.environment import Environment
from tfgail.envs.make import time_limit
from tfgail.envs.spaces import space_of, specs_of


def as_py_environment(env: Any) -> PyEnvironment | None:
    """Returns an environment of TF-Agents, Gym or Gymnasium as a `PyEnvironment`, or None."""
    if isinstance(env, FromPyEnvironment):
        return env.py_environment
    if isinstance(env, gymnasium.Env):
        return _FromGymnasium(env)
    if isinstance(env, gym.Env):
        return gym_wrapper.GymWrapper(env)
    if isinstance(env, TFPyEnvironment) and env.batch_size == 1:
        return getattr(env.pyenv, "envs", [env.pyenv])[0]
    return env if isinstance(env, PyEnvironment) else None


class FromPyEnvironment(gymnasium.Env):
    """A `PyEnvironment` as a Gymnasium environment whose spaces remember its specs.

    A last step with discount 0 is a termination, and any other is a truncation.

    Attributes:
        py_environment: The environment that it steps.
        max_episode_steps: The time limit of a wrapper that it knows, or None.
    """

    def __init__(self, env: PyEnvironment) -> None:
        if env.batched:
            raise UserError(
                f"The environment is a batch of {env.batch_size}. Return a single one: tfgail "
                "calls the function once for each copy that it needs."
            )
        if tree.is_nested(reward := env.reward_spec()) or np.prod(reward.shape) != 1:
            raise UserError(f"The environment must give one reward a step, not {reward}.")
        self.py_environment = env
        self.observation_space = space_of(env.observation_spec())
        self.action_space = space_of(env.action_spec())
        self.metadata = {"render_modes": ["rgb_array"]}
        self.max_episode_steps = min(filter(None, map(_limit, _layers(env))), default=None)
        self._action_spec = env.action_spec()
        self._plain_action_spec = specs_of(self)[1]
        self._action_dtypes = [spec.dtype for spec in tree.flatten(self._action_spec)]
        self._has_info = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            try:
                self.py_environment.seed(seed)
            except NotImplementedError:
                self.metadata["unseeded"] = True
        return _plain(self.py_environment.reset().observation, self.observation_space), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if tree.is_nested(self._action_spec):
            parts = tree.flatten_up_to(self._plain_action_spec, action)
            action = tree.unflatten_as(
                self._action_spec, list(map(np.asarray, parts, self._action_dtypes))
            )
        else:
            action = np.asarray(action, self._action_dtypes[0])
        step, info = self.py_environment.step(action), self._info()
        is_last = bool(step.step_type == ends.LAST)
        # `suite_gym` gives Gym's time limits discount 0, and only the info tells.
        terminated = is_last and not (np.any(step.discount) or info.get("TimeLimit.truncated"))
        observation = _plain(step.observation, self.observation_space)
        reward = np.asarray(step.reward, float).item()
        return observation, reward, terminated, is_last and not terminated, info

    def render(self) -> Any:
        return self.py_environment.render("rgb_array")

    def close(self) -> None:
        self.py_environment.close()

    def _info(self) -> dict[str, Any]:
        """Returns the entries that tfgail reads. Gymnasium would batch all others at each step."""
        try:
            info = self.py_environment.get_info() if self._has_info else None
        except NotImplementedError:
            info, self._has_info = None, False
        if not isinstance(info, Mapping):
            return {}
        return {k: info[k] for k in ("success", "is_success", "TimeLimit.truncated") if k in info}


def _plain(value: Any, space: gymnasium.Space) -> Any:
    """Returns an observation in plain dicts and tuples, with bytes as text."""
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(value, Mapping):
        return {key: _plain(x, space.spaces.get(key)) for key, x in value.items()}  # type: ignore[arg-type]
    if isinstance(space, gymnasium.spaces.Tuple) and isinstance(value, list | tuple):
        return tuple(map(_plain, value, [*space.spaces, *[None] * len(value)]))  # type: ignore[arg-type]
    if isinstance(space, gymnasium.spaces.Text):
        text = np.asarray(value).item()
        return text.decode(errors="replace") if isinstance(text, bytes) else text
    return value


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, wrappers.PyEnvironmentBaseWrapper):
        yield from _layers(env.wrapped_env())


def _limit(layer: Any) -> int | None:
    if isinstance(layer, wrappers.TimeLimit):
        return int(layer.duration)
    if isinstance(layer, gym_wrapper.GymWrapper):
        return getattr(layer.gym.spec, "max_episode_steps", None)
    return layer.time_limit if isinstance(layer, Environment | _FromGymnasium) else None


class _FromGymnasium(PyEnvironment):
    """A Gymnasium environment as a `PyEnvironment`, for TF-Agents' wrappers to wrap."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(handle_auto_reset=True)
        self._env, self.time_limit = env, time_limit(env)
        self._observation_spec, self._action_spec = specs_of(env)
        self._next_seed: int | None = None
        self._info: dict[str, Any] = {}

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def seed(self, seed: int) -> None:
        self._next_seed = seed

    def get_info(self) -> dict[str, Any]:
        return self._info

    def render(self, mode: str = "rgb_array") -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _reset(self) -> ts.TimeStep:
        observation, self._info = self._env.reset(seed=self._next_seed)
        self._next_seed = None
        return ts.restart(self._cast(observation))

    def _step(self, action: Any) -> ts.TimeStep:
        action = tree.map_structure(lambda x: np.asarray(x)[()], action)
        observation, reward, terminated, truncated, self._info = self._env.step(action)
        step = ts.termination if terminated else ts.truncation if truncated else ts.transition
        return step(self._cast(observation), np.float32(reward))

    def _cast(self, observation: Any) -> Any:
        spec = self._observation_spec
        return tree.map_structure_up_to(spec, lambda s, x: np.array(x, s.dtype), spec, observation)
