"""What a run is about: its environment, its demonstrations, and their specs."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import tree
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, transitions_of
from tfgail.core.errors import UserError, notice
from tfgail.data import builtin
from tfgail.data.fit import MisfitError, fit
from tfgail.data.infer import infer_specs
from tfgail.data.load import load_demonstrations
from tfgail.envs.environment import Environment
from tfgail.envs.load import load_environment
from tfgail.training.job import Job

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

    @property
    def tensor_specs(self) -> tuple[ts.TimeStep, Any]:
        return tensor_spec.from_spec((ts.time_step_spec(self.observation_spec), self.action_spec))

    @property
    def horizon(self) -> int:
        """Where evaluation stops an episode: at the time limit, or well past the expert's."""
        lengths = map(len, self.demonstrations.episodes) if self.demonstrations else [0]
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
        )

    def demonstrations_hash(self) -> str | None:
        if self.demonstrations is None:
            return None
        digest = hashlib.sha256()
        for column in tree.flatten(transitions_of(self.demonstrations)):
            digest.update(column.tobytes())
        return digest.hexdigest()


def load_task(job: Job, *, needs_env: bool, needs_demos: bool) -> Task:
    """Fills in the built-in task and demonstrations, and refuses a pair that does not fit."""
    env, demos, env_kwargs = job.env, job.demos, job.env_kwargs or {}
    demonstrations = None if demos is None else load_demonstrations(demos)
    if demonstrations is not None and env is None and not needs_env:
        inferred = infer_specs(demonstrations)
        return Task(None, {}, False, *inferred, None, fit(demonstrations, *inferred))

    env_id = job.default_env if env is None else env
    with load_environment(env_id, env_kwargs=env_kwargs) as probe:
        observation_spec, action_spec = probe.observation_spec(), probe.action_spec()
        limit = probe.time_limit
    if demonstrations is None and needs_demos:
        if env_id not in builtin.SCRIPTS:
            raise UserError(
                f"There are no built-in demonstrations for {env_id}, only for "
                f"{' and '.join(builtin.SCRIPTS)}. Give yours with --demos."
            )
        notice(f"No --demos given: using script-generated demonstrations of {env_id}.")
        demonstrations = builtin.builtin_demonstrations(env_id)
    if demonstrations is not None:
        try:
            read_actions = action_spec if job.use_actions else None
            demonstrations = fit(demonstrations, observation_spec, read_actions, limit)
        except MisfitError as error:
            if env is None:
                raise UserError(f"No --env was given, so {env_id} was tried. {error}") from None
            raise
        if env is None and demos is not None:
            notice(f"No --env given: assuming {env_id}, which the demonstrations fit.")
    return Task(
        env_id, env_kwargs, job.use_envpool, observation_spec, action_spec, limit, demonstrations
    )
