"""A Gymnasium vector environment as a TF-Agents `PyEnvironment`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tree
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import ends, specs
from tfgail.envs.copies import Loan
from tfgail.envs.guard import guarded
from tfgail.envs.spaces import spec_of


class Environment(PyEnvironment):
    """Wraps a vector environment which, like TF-Agents, resets on the step after an episode ends.

    Args:
        simulator: The vector environment. It stays available as an attribute.
        batched: If false, `simulator` has one environment, and time steps have no batch axis.
        time_limit: The maximum length of an episode, or None. It stays available as an attribute.
        seed: The seed of the first reset, or one for each environment of the batch.
    """

    def __init__(
        self, simulator: Any, *, batched: bool, time_limit: int | None, seed: int | list[int] | None
    ) -> None:
        super().__init__(handle_auto_reset=False)
        self.simulator = simulator
        self.time_limit = time_limit
        self._batched = batched
        self._next_seed = seed
        self._observation_spec = spec_of(simulator.single_observation_space, "observation")
        self._action_spec = spec_of(simulator.single_action_space, "action")
        self._cast = _mapper(self._observation_spec, lambda spec: lambda x: np.array(x, spec.dtype))
        self._prepare = _mapper(self._action_spec, _action_preparer)
        self._ended = np.zeros(simulator.num_envs, bool)

    @property
    def batched(self) -> bool:
        return self._batched

    @property
    def batch_size(self) -> int | None:
        return self.simulator.num_envs if self._batched else None

    @property
    def was_interrupted(self) -> bool:
        """Whether an evaluation has used the same simulator since the last reset."""
        env = getattr(self.simulator, "envs", [None])[0]
        return isinstance(env, Loan) and env.was_interrupted

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def seed(self, seed: int) -> None:
        """Seeds the next reset."""
        self._next_seed = seed

    def close(self) -> None:
        self.simulator.close()

    def _reset(self) -> TimeStep:
        observation, _ = guarded(lambda: self.simulator.reset(seed=self._next_seed))
        self._next_seed = None
        self._ended = np.ones_like(self._ended)
        not_ended = ~self._ended
        return self._time_step(observation, np.zeros(len(not_ended)), not_ended, not_ended)

    def _step(self, action: Any) -> TimeStep:
        return self._time_step(*guarded(self.simulator.step, self._prepare(action))[:4])

    def _time_step(
        self, observation: Any, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> TimeStep:
        step_type, discount = ends.step_type_and_discount(self._ended, terminated, truncated)
        self._ended = terminated | truncated
        step = TimeStep(step_type, reward.astype(np.float32), discount, self._cast(observation))
        return step if self._batched else tree.map_structure(lambda x: x[0, ...], step)


def _action_preparer(spec: Any) -> Callable[[Any], np.ndarray]:
    shape = (-1, *spec.shape)
    if not specs.is_continuous(spec):
        return lambda action: np.asarray(action).reshape(shape)
    low, high = spec.minimum, spec.maximum
    return lambda action: np.minimum(np.maximum(np.asarray(action).reshape(shape), low), high)


def _mapper(spec: Any, function_for: Callable[[Any], Callable]) -> Callable[[Any], Any]:
    """Returns a function that applies `function_for(leaf_spec)` to each leaf of a nest.

    It skips the cost of nest handling where the spec is a single array.
    """
    if not tree.is_nested(spec):
        return function_for(spec)
    functions = tree.map_structure(function_for, spec)
    return lambda nest: tree.map_structure_up_to(functions, lambda f, x: f(x), functions, nest)
