"""Loads a run's environment and demonstrations, and checks that they match."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from tqdm import tqdm

from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import Episode
from tfgail.core.errors import LOGGER, UserError, notice
from tfgail.data import builtin
from tfgail.data.conform import SpecMismatchError, conform_to_specs
from tfgail.data.findings import findings
from tfgail.data.infer import infer_specs
from tfgail.data.load import load_demonstrations, reading_lines
from tfgail.data.recording import one_episode
from tfgail.data.subset import subset
from tfgail.envs import babyai
from tfgail.envs.make import make, time_limit
from tfgail.envs.spaces import spec_of
from tfgail.envs.task import Task
from tfgail.envs.text_embedding import TextEncoder, embed_text
from tfgail.networks.sentences import SentenceEncoder
from tfgail.training.train_config import TrainConfig


def load_task(config: TrainConfig, *, needs_env: bool, needs_demos: bool) -> Task:
    """Loads the task, with built-in defaults, and checks the demonstrations against its specs."""
    text_encoder = None if config.text_encoder is None else SentenceEncoder(config.text_encoder)
    if config.demos is not None and config.env is None and not needs_env:
        loaded = _with_embeddings(_load(config), text_encoder)
        inferred = infer_specs(loaded)
        return Task(
            None,
            {},
            False,
            *inferred,
            None,
            _subset(conform_to_specs(loaded, *inferred), config, None),
            text_encoder,
        )

    env_id, env_kwargs = config.env or config.default_env, config.env_kwargs or {}
    with make(env_id, env_kwargs, text_encoder) as env:
        observation_spec = spec_of(env.observation_space, "observation")
        action_spec = spec_of(env.action_space, "action")
        limit = time_limit(env)
        demonstrations = None if config.demos is None else _load(config, observation_spec)
        if demonstrations is None and needs_demos:
            demonstrations = _builtin(env_id, config)
        if demonstrations is not None:
            demonstrations = _with_embeddings(demonstrations, text_encoder)
            read_actions = action_spec if config.use_actions else None
            try:
                demonstrations = conform_to_specs(
                    demonstrations, observation_spec, read_actions, limit
                )
            except SpecMismatchError as error:
                if config.env is None:
                    raise UserError(f"No --env was given, so {env_id} was tried. {error}") from None
                raise
            if config.env is None and config.demos is not None:
                notice(f"No --env given: assuming {env_id}, which the demonstrations fit.")
            demonstrations = _subset(demonstrations, config, env)
    return Task(
        env_id,
        env_kwargs,
        config.use_envpool,
        observation_spec,
        action_spec,
        limit,
        demonstrations,
        text_encoder,
    )


def _load(config: TrainConfig, observation_spec: Any = None) -> Demonstrations:
    """Loads `config.demos`, and says how they were read."""
    loaded = load_demonstrations(
        config.demos, observation_spec=observation_spec, **config.read_options()
    )
    if lines := reading_lines(loaded):
        summary = f"Read {len(loaded):,} episodes of {loaded.num_steps:,} steps in all."
        LOGGER.info("%s", "\n  ".join([summary, *lines]))
    return loaded


def _builtin(env_id: str, config: TrainConfig) -> Demonstrations:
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


def _with_embeddings(
    demonstrations: Demonstrations, text_encoder: TextEncoder | None
) -> Demonstrations:
    if text_encoder is None:
        return demonstrations

    def vectors(texts: np.ndarray) -> np.ndarray:
        return np.stack([text_encoder(text) for text in texts])

    def replaced(episode: Episode) -> Episode:
        observations = embed_text(
            episode.observations, lambda x: getattr(x, "dtype", None) == "O", vectors
        )
        return dataclasses.replace(episode, observations=observations)

    return with_episodes(demonstrations, map(replaced, demonstrations.episodes))


def _subset(
    demonstrations: Demonstrations, config: TrainConfig, env: gymnasium.Env | None
) -> Demonstrations:
    """Selects episodes and steps. The `random` selection does not depend on the run's seed."""
    demonstrations = subset(
        demonstrations,
        first=config.first,
        best=config.best,
        random=config.random,
        every=config.every,
    )
    for finding in findings(demonstrations, env) if config.demos is not None else ():
        notice(finding)
    return demonstrations
