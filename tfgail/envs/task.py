"""What a run is about: its environment, its demonstrations, and their specs."""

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
from tfgail.envs.embedded import Embed
from tfgail.envs.environment import Environment
from tfgail.envs.load import load_environment
from tfgail.envs.make import make

_SHORTEST_HORIZON = 1000


@dataclasses.dataclass(frozen=True)
class Task:
    env_id: str | None
    env_kwargs: Mapping[str, Any]
    use_envpool: bool
    observation_spec: Any
    action_spec: Any
    time_limit: int | None
    demonstrations: Demonstrations | None
    embed: Embed | None = None

    @property
    def tensor_specs(self) -> tuple[ts.TimeStep, Any]:
        return tensor_spec.from_spec((ts.time_step_spec(self.observation_spec), self.action_spec))

    @property
    def horizon(self) -> int:
        """Where evaluation stops an episode: at the time limit, or well past the expert's."""
        lengths = map(duration, self.demonstrations.episodes) if self.demonstrations else [0]
        return self.time_limit or max(_SHORTEST_HORIZON, 2 * max(lengths))

    @property
    def size(self) -> int:
        return specs.size((self.observation_spec, self.action_spec))

    def make_environment(self, num_envs: int, seed: int) -> Environment:
        assert self.env_id is not None
        return load_environment(
            self.env_id,
            num_envs=num_envs,
            seed=seed,
            use_envpool=self.use_envpool,
            env_kwargs=self.env_kwargs,
            text_encoder=self.embed,
        )

    def make_gymnasium(self) -> gymnasium.Env:
        assert self.env_id is not None
        return make(self.env_id, self.env_kwargs, self.embed)

    @functools.cached_property
    def demonstrations_hash(self) -> str | None:
        if self.demonstrations is None:
            return None
        return content_hash_v1(self.demonstrations)
