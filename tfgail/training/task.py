"""Loads a run's environment and demonstrations, and checks that they match."""

import dataclasses

import gymnasium
import numpy as np
from tqdm import tqdm

from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import Episode
from tfgail.core.errors import UserError, notice
from tfgail.data import builtin
from tfgail.data.conform import SpecMismatchError, conform_to_specs
from tfgail.data.findings import findings
from tfgail.data.infer import infer_specs
from tfgail.data.load import load_demonstrations
from tfgail.data.recording import one_episode
from tfgail.data.subset import subset
from tfgail.envs import babyai
from tfgail.envs.embedded import Embed, embedded
from tfgail.envs.make import make, time_limit
from tfgail.envs.spaces import spec_of
from tfgail.envs.task import Task
from tfgail.networks.sentences import SentenceEncoder
from tfgail.training.train_config import TrainConfig


def load_task(config: TrainConfig, *, needs_env: bool, needs_demos: bool) -> Task:
    """Fills in the built-in task and demonstrations, and refuses a pair that does not fit."""
    embed = None if config.text_encoder is None else SentenceEncoder(config.text_encoder)
    given = None
    if config.demos is not None:
        given = load_demonstrations(
            config.demos,
            columns=config.columns,
            split=config.split,
            max_gigabytes=config.max_gigabytes,
        )
    if given is not None and config.env is None and not needs_env:
        given = _with_vectors(given, embed)
        inferred = infer_specs(given)
        return Task(
            None,
            {},
            False,
            *inferred,
            None,
            _chosen(conform_to_specs(given, *inferred), config, None),
            embed,
        )

    env_id, env_kwargs = config.env or config.default_env, config.env_kwargs or {}
    with make(env_id, env_kwargs, embed) as env:
        observation_spec = spec_of(env.observation_space, "observation")
        action_spec = spec_of(env.action_space, "action")
        limit = time_limit(env)
        demonstrations = _built_in(env_id, config) if given is None and needs_demos else given
        if demonstrations is not None:
            demonstrations = _with_vectors(demonstrations, embed)
            read_actions = action_spec if config.use_actions else None
            try:
                demonstrations = conform_to_specs(
                    demonstrations, observation_spec, read_actions, limit
                )
            except SpecMismatchError as error:
                if config.env is None:
                    raise UserError(f"No --env was given, so {env_id} was tried. {error}") from None
                raise
            if config.env is None and given is not None:
                notice(f"No --env given: assuming {env_id}, which the demonstrations fit.")
            demonstrations = _chosen(demonstrations, config, env)
    return Task(
        env_id,
        env_kwargs,
        config.use_envpool,
        observation_spec,
        action_spec,
        limit,
        demonstrations,
        embed,
    )


def _built_in(env_id: str, config: TrainConfig) -> Demonstrations:
    if env_id in builtin.SCRIPTS:
        notice(f"No --demos given: using script-generated demonstrations of {env_id}.")
        return builtin.builtin_demonstrations(env_id)
    if "BabyAI-" not in env_id:
        raise UserError(
            f"There are no built-in demonstrations for {env_id}, only for "
            f"{', '.join(builtin.SCRIPTS)} and the BabyAI levels. Give yours with --demos."
        )
    notice(
        f"No --demos given: minigrid's bot plays {config.recorded_episodes:,} episodes of {env_id}."
    )
    with make(env_id, config.env_kwargs) as env:
        seeds = tqdm(range(config.recorded_episodes), unit=" episodes", leave=False, disable=None)
        return Demonstrations(one_episode(env, babyai.Bot, seed) for seed in seeds)


def _with_vectors(demonstrations: Demonstrations, embed: Embed | None) -> Demonstrations:
    if embed is None:
        return demonstrations

    def vectors(texts: np.ndarray) -> np.ndarray:
        return np.stack([embed(text) for text in texts])

    def replaced(episode: Episode) -> Episode:
        seen = embedded(episode.observations, lambda x: getattr(x, "dtype", None) == "O", vectors)
        return dataclasses.replace(episode, observations=seen)

    return with_episodes(demonstrations, map(replaced, demonstrations.episodes))


def _chosen(
    demonstrations: Demonstrations, config: TrainConfig, env: gymnasium.Env | None
) -> Demonstrations:
    """Every seed of a run gets the same `random` episodes."""
    demonstrations = subset(
        demonstrations,
        first=config.first,
        best=config.best,
        random=config.random,
        every=config.every,
    )
    for finding in findings(demonstrations, env) if config.demos else ():
        notice(finding)
    return demonstrations
