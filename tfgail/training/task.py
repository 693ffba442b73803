"""Loads a run's environment and demonstrations, and checks that they match."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from tqdm import tqdm

from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import Episode
from tfgail.core.errors import LOGGER, UserError, notice
from tfgail.data import builtin
from tfgail.data.cleaning.stage import clean
from tfgail.data.conform import SpecMismatchError, conform_to_specs
from tfgail.data.findings import action_mask_finding, findings
from tfgail.data.infer import infer_specs, with_recorded_dtypes
from tfgail.data.load import load_demonstrations, reading_lines
from tfgail.data.mixing import with_word_order
from tfgail.data.recording import one_episode
from tfgail.data.subset import subset
from tfgail.envs import babyai
from tfgail.envs.action_mask import check_mask, widened
from tfgail.envs.make import is_py_environment, time_limit
from tfgail.envs.source import EnvSource
from tfgail.envs.spaces import specs_of
from tfgail.envs.task import Task
from tfgail.envs.text_embedding import TextEncoder, embed_text
from tfgail.networks.sentences import SentenceEncoder
from tfgail.policies.served import ServedPolicy
from tfgail.training.train_config import TrainConfig


def load_task(config: TrainConfig, *, needs_env: bool, needs_demos: bool) -> Task:
    """Loads the task, with built-in defaults, and checks the demonstrations against its specs."""
    text_encoder = None if config.text_encoder is None else SentenceEncoder(config.text_encoder)
    if config.demos is not None and config.env is None and not needs_env:
        return _offline_task(config, text_encoder)
    source = EnvSource(
        config.env or config.default_env,
        config.env_kwargs or {},
        config.env_wrappers or (),
        text_encoder,
    )
    with contextlib.ExitStack() as on_error, source.probe(single=config.single_env) as env:
        on_error.callback(source.close)
        specs = specs_of(env)
        if config.action_mask is not None:
            check_mask(config.action_mask, *specs)
        demonstrations = _demonstrations(config, source, env, needs_demos)
        _announce(source, env, needs_env)
        on_error.pop_all()
    return Task(
        source,
        config.use_envpool,
        *specs,
        time_limit(env),
        demonstrations,
        text_encoder,
        config.action_mask,
    )


def _offline_task(config: TrainConfig, text_encoder: TextEncoder | None) -> Task:
    if config.env_wrappers:
        raise UserError("env_wrappers is set, but there is no --env to wrap.")
    loaded = clean(load_and_describe(config.demos, config.read_options())).announced()
    loaded = with_embeddings(loaded, text_encoder)
    if config.init_from is not None and loaded.action_names:
        loaded = with_word_order(loaded, ServedPolicy(config.init_from).card.get("action_names"))
    observation_spec, action_spec = infer_specs(loaded)
    if config.action_mask is not None:
        action_spec = widened(action_spec, config.action_mask, observation_spec)
        check_mask(config.action_mask, observation_spec, action_spec)
    demonstrations = _subset(conform_to_specs(loaded, observation_spec, action_spec), config, None)
    specs = with_recorded_dtypes(loaded, observation_spec, action_spec)
    return Task(None, False, *specs, None, demonstrations, text_encoder, config.action_mask)


def _demonstrations(
    config: TrainConfig, source: EnvSource, env: gymnasium.Env, needed: bool
) -> Demonstrations | None:
    observation_spec, action_spec = specs_of(env)
    if config.demos is not None:
        loaded = load_and_describe(config.demos, config.read_options(), observation_spec)
        loaded = clean(loaded, time_limit(env)).announced()
    elif needed:
        loaded = _builtin(source, config)
    else:
        return None
    loaded = with_embeddings(loaded, source.text_encoder)
    read_actions = action_spec if config.use_actions else None
    try:
        fitted = conform_to_specs(loaded, observation_spec, read_actions, time_limit(env))
    except SpecMismatchError as error:
        if config.env is None:
            raise UserError(f"No --env was given, so {source.name} was tried. {error}") from None
        raise
    if config.env is None and config.demos is not None:
        notice(f"No --env given: assuming {source.name}, which the demonstrations fit.")
    # Comparing the starts takes many resets, which may be costly where there is one copy.
    return _subset(fitted, config, None if source.is_single else env)


def _announce(source: EnvSource, env: gymnasium.Env, trains_on_it: bool) -> None:
    """Says what cannot be known or recorded of the environment."""
    if missing := source.recipe["unrecorded"]:
        notice(
            f"The run cannot record {' and '.join(missing)}: only JSON values and functions that "
            "a module defines at its top level can be found again. So 'tfgail eval' will need "
            "--env module:function."
        )
    if trains_on_it and is_py_environment(env) and time_limit(env) is None:
        notice(
            f"{source.name} has no TimeLimit wrapper, so every last step with discount 0 is read "
            "as a termination. If some only run out of time, end those with "
            "time_step.truncation, or use TF-Agents' TimeLimit."
        )
    if env.metadata.get("unseeded"):
        notice(f"{source.name} has no seed method, so its episodes may differ from run to run.")


def load_and_describe(
    source: Any, options: Mapping[str, Any], observation_spec: Any = None
) -> Demonstrations:
    """Loads demonstrations, and says how they were read."""
    loaded = load_demonstrations(source, observation_spec=observation_spec, **options)
    if lines := reading_lines(loaded):
        summary = f"Read {len(loaded):,} episodes of {loaded.num_steps:,} steps in all."
        LOGGER.info("%s", "\n  ".join([summary, *lines]))
    return loaded


def _builtin(source: EnvSource, config: TrainConfig) -> Demonstrations:
    env_id = source.name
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
    with dataclasses.replace(source, text_encoder=None).make() as env:
        seeds = tqdm(range(config.recorded_episodes), unit=" episodes", leave=False, disable=None)
        return Demonstrations(one_episode(env, babyai.Bot, seed) for seed in seeds)


def with_embeddings(
    demonstrations: Demonstrations, text_encoder: TextEncoder | None
) -> Demonstrations:
    """Replaces each text of the observations by its embedding, if there is a `text_encoder`."""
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
    demonstrations = subset(demonstrations, **config.choosing())
    found: list[str | None] = [*findings(demonstrations, env)] if config.demos else []
    if config.action_mask:
        found.append(action_mask_finding(demonstrations, config.action_mask))
    for finding in filter(None, found):
        notice(finding)
    return demonstrations
