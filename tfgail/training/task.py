"""What a run is about: its environment, its demonstrations, and their specs."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts
from tqdm import tqdm

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, fingerprint
from tfgail.core.episode import Episode, duration
from tfgail.core.errors import UserError, notice
from tfgail.data import builtin
from tfgail.data.findings import findings
from tfgail.data.fit import MisfitError, fit
from tfgail.data.infer import infer_specs
from tfgail.data.load import load_demonstrations
from tfgail.data.recording import one_episode
from tfgail.data.subset import subset
from tfgail.envs import babyai
from tfgail.envs.embedded import Embed, embedded
from tfgail.envs.environment import Environment
from tfgail.envs.load import load_environment
from tfgail.envs.make import make, time_limit
from tfgail.envs.spaces import spec_of
from tfgail.networks.sentences import SentenceEncoder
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
        return hashlib.sha256(b"".join(map(fingerprint, self.demonstrations.episodes))).hexdigest()


def load_task(job: Job, *, needs_env: bool, needs_demos: bool) -> Task:
    """Fills in the built-in task and demonstrations, and refuses a pair that does not fit."""
    embed = None if job.text_encoder is None else SentenceEncoder(job.text_encoder)
    given = None
    if job.demos is not None:
        given = load_demonstrations(
            job.demos, columns=job.columns, split=job.split, max_gigabytes=job.max_gigabytes
        )
    if given is not None and job.env is None and not needs_env:
        given = _with_vectors(given, embed)
        inferred = infer_specs(given)
        return Task(
            None, {}, False, *inferred, None, _chosen(fit(given, *inferred), job, None), embed
        )

    env_id, env_kwargs = job.env or job.default_env, job.env_kwargs or {}
    with make(env_id, env_kwargs, embed) as env:
        observation_spec = spec_of(env.observation_space, "observation")
        action_spec = spec_of(env.action_space, "action")
        limit = time_limit(env)
        demonstrations = _built_in(env_id, job) if given is None and needs_demos else given
        if demonstrations is not None:
            demonstrations = _with_vectors(demonstrations, embed)
            read_actions = action_spec if job.use_actions else None
            try:
                demonstrations = fit(demonstrations, observation_spec, read_actions, limit)
            except MisfitError as error:
                if job.env is None:
                    raise UserError(f"No --env was given, so {env_id} was tried. {error}") from None
                raise
            if job.env is None and given is not None:
                notice(f"No --env given: assuming {env_id}, which the demonstrations fit.")
            demonstrations = _chosen(demonstrations, job, env)
    return Task(
        env_id,
        env_kwargs,
        job.use_envpool,
        observation_spec,
        action_spec,
        limit,
        demonstrations,
        embed,
    )


def _built_in(env_id: str, job: Job) -> Demonstrations:
    if env_id in builtin.SCRIPTS:
        notice(f"No --demos given: using script-generated demonstrations of {env_id}.")
        return builtin.builtin_demonstrations(env_id)
    if "BabyAI-" not in env_id:
        raise UserError(
            f"There are no built-in demonstrations for {env_id}, only for "
            f"{', '.join(builtin.SCRIPTS)} and the BabyAI levels. Give yours with --demos."
        )
    notice(
        f"No --demos given: minigrid's bot plays {job.recorded_episodes:,} episodes of {env_id}."
    )
    with make(env_id, job.env_kwargs) as env:
        seeds = tqdm(range(job.recorded_episodes), unit=" episodes", leave=False, disable=None)
        return Demonstrations(one_episode(env, babyai.Bot, seed) for seed in seeds)


def _with_vectors(demonstrations: Demonstrations, embed: Embed | None) -> Demonstrations:
    if embed is None:
        return demonstrations

    def vectors(texts: np.ndarray) -> np.ndarray:
        return np.stack([embed(text) for text in texts])

    def replaced(episode: Episode) -> Episode:
        seen = embedded(episode.observations, lambda x: getattr(x, "dtype", None) == "O", vectors)
        return dataclasses.replace(episode, observations=seen)

    return Demonstrations(map(replaced, demonstrations.episodes))


def _chosen(demonstrations: Demonstrations, job: Job, env: gymnasium.Env | None) -> Demonstrations:
    """Every seed of a run gets the same `random` episodes."""
    demonstrations = subset(
        demonstrations, first=job.first, best=job.best, random=job.random, every=job.every
    )
    for finding in findings(demonstrations, env) if job.demos else ():
        notice(finding)
    return demonstrations
