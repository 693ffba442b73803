"""A run's environment, its demonstrations, and their specs."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import gymnasium
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, content_hash_v1
from tfgail.core.episode import duration
from tfgail.envs.environment import Environment
from tfgail.envs.load import load_environment
from tfgail.envs.make import make
from tfgail.envs.text_embedding import TextEncoder

_MIN_HORIZON = 1000


@dataclasses.dataclass(frozen=True)
class Task:
    """The problem that a run solves.

    Attributes:
        env_id: The Gymnasium id, or None for offline training without an environment.
        env_kwargs: Keyword arguments for `gymnasium.make`.
        use_envpool: Whether batches of environments may run on EnvPool.
        observation_spec: The array spec of an observation.
        action_spec: The array spec of an action.
        time_limit: The environment's time limit, or None.
        demonstrations: The demonstrations, conformed to the specs, or None.
        text_encoder: The function that embeds the observations' text, or None.
    """

    env_id: str | None
    env_kwargs: Mapping[str, Any]
    use_envpool: bool
    observation_spec: Any
    action_spec: Any
    time_limit: int | None
    demonstrations: Demonstrations | None
    text_encoder: TextEncoder | None = None

    @property
    def tensor_specs(self) -> tuple[ts.TimeStep, Any]:
        return tensor_spec.from_spec((ts.time_step_spec(self.observation_spec), self.action_spec))

    @property
    def horizon(self) -> int:
        """The length at which evaluation truncates: the time limit, or well past the expert's."""
        lengths = map(duration, self.demonstrations.episodes) if self.demonstrations else [0]
        return self.time_limit or max(_MIN_HORIZON, 2 * max(lengths))

    @property
    def size(self) -> int:
        """The number of scalars in an observation and an action together."""
        return specs.size((self.observation_spec, self.action_spec))

    def make_environment(self, num_envs: int, seed: int) -> Environment:
        assert self.env_id is not None
        return load_environment(
            self.env_id,
            num_envs=num_envs,
            seed=seed,
            use_envpool=self.use_envpool,
            env_kwargs=self.env_kwargs,
            text_encoder=self.text_encoder,
        )

    def make_gymnasium(self) -> gymnasium.Env:
        assert self.env_id is not None
        return make(self.env_id, self.env_kwargs, self.text_encoder)

    @functools.cached_property
    def demonstrations_hash(self) -> str | None:
        if self.demonstrations is None:
            return None
        return content_hash_v1(self.demonstrations)
