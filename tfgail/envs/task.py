"""A run's environment, its demonstrations, and their specs."""

import dataclasses
import functools
from typing import Any

import gymnasium
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, content_hash
from tfgail.core.episode import duration
from tfgail.core.features import TaskFeatures
from tfgail.envs.action_mask import NO_MASK
from tfgail.envs.environment import Environment
from tfgail.envs.load import fits_envpool, make_batch
from tfgail.envs.source import EnvSource
from tfgail.envs.text_embedding import TextEncoder
from tfgail.envs.worker_pool import WorkerPool

_MIN_HORIZON = 1000


@dataclasses.dataclass(frozen=True)
class Task:
    """The problem that a run solves.

    Attributes:
        source: Makes the environment. It is None for offline training without one.
        use_envpool: Whether batches of environments may run on EnvPool.
        observation_spec: The array spec of an observation.
        action_spec: The array spec of an action.
        time_limit: The environment's time limit, or None.
        demonstrations: The demonstrations, conformed to the specs, or None.
        text_encoder: The function that embeds the observations' text, or None.
        action_mask: The key of the observation that marks the legal actions, or None.
        revisions: The revision of each pretrained model that the run uses, by its name.
        workers: The processes that step its batches of environments.
        stored_features: The features of a run that is resumed, which are not decided again.
    """

    source: EnvSource | None
    use_envpool: bool
    observation_spec: Any
    action_spec: Any
    time_limit: int | None
    demonstrations: Demonstrations | None
    text_encoder: TextEncoder | None = None
    action_mask: str | None = None
    revisions: dict[str, str] = dataclasses.field(default_factory=dict)
    workers: WorkerPool = dataclasses.field(default_factory=WorkerPool)
    stored_features: TaskFeatures | None = None

    def __post_init__(self) -> None:
        if self.action_mask == NO_MASK:
            object.__setattr__(self, "action_mask", None)

    @property
    def env_id(self) -> str | None:
        """The environment's id or its function's `module:name`, or None."""
        return self.source.name if self.source else None

    @functools.cached_property
    def features(self) -> TaskFeatures:
        """What each array of an observation and of an action is."""
        both = self.observation_spec, self.action_spec
        return self.stored_features or TaskFeatures.of(*both, self.demonstrations)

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

    def make_environment(
        self, num_envs: int, seed: int, *, for_evaluation: bool = False
    ) -> Environment:
        assert self.source is not None
        return make_batch(
            self.source,
            num_envs,
            seed,
            use_envpool=self.use_envpool,
            for_evaluation=for_evaluation,
            workers=self.workers,
        )

    @property
    def runs_on_envpool(self) -> bool:
        if not (self.use_envpool and self.source and self.source.is_plain_id):
            return False
        with self.source.make() as env:
            return fits_envpool(self.source, env)

    def make_gymnasium(self) -> gymnasium.Env:
        assert self.source is not None
        return self.source.make()

    def close(self) -> None:
        """Ends the workers, and releases an environment that cannot be made twice."""
        self.workers.close()
        if self.source:
            self.source.close()

    @functools.cached_property
    def demonstrations_hash(self) -> str | None:
        if self.demonstrations is None:
            return None
        return content_hash(self.demonstrations)
