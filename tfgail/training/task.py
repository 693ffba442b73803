"""Loads a run's environment and demonstrations, and checks that they match."""

import contextlib
import dataclasses
import functools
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
from tfgail.data.conform import conform_to_specs
from tfgail.data.findings import findings
from tfgail.data.infer import infer_specs, with_recorded_dtypes
from tfgail.data.load import load_demonstrations, matched_to_policy, reading_lines
from tfgail.data.mixing import with_word_order
from tfgail.data.recording import one_episode
from tfgail.data.subset import subset
from tfgail.data.unmarked_ends import with_judged_ends
from tfgail.envs import babyai
from tfgail.envs.action_mask import NO_MASK, check_mask, mask_keys
from tfgail.envs.endings import ends_by_chance, goes_on_at_its_goal
from tfgail.envs.make import is_py_environment, time_limit
from tfgail.envs.source import EnvSource
from tfgail.envs.spaces import specs_of
from tfgail.envs.task import Task
from tfgail.envs.text_embedding import TextEncoder, embed_text
from tfgail.networks.sentences import SentenceEncoder
from tfgail.training.inheritance import description_of
from tfgail.training.masking import mask_for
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
        if config.action_mask not in (None, NO_MASK):  # A mistake shows before a long read.
            check_mask(str(config.action_mask), *specs)
        demonstrations = _demonstrations(config, source, env, needs_demos, trains_on_it=needs_env)
        mask, _ = mask_for(config, *specs, demonstrations, env)
        _announce(source, env, needs_env)
        on_error.pop_all()
    return Task(
        source,
        config.use_envpool,
        *specs,
        time_limit(env),
        demonstrations,
        text_encoder,
        mask,
    )


def _offline_task(config: TrainConfig, text_encoder: TextEncoder | None) -> Task:
    if config.env_wrappers:
        raise UserError("env_wrappers is set, but there is no --env to wrap.")
    loaded = clean(_load(config)).announced()
    loaded = with_embeddings(loaded, text_encoder)
    if config.init_from is not None and loaded.action_names:
        loaded = with_word_order(loaded, description_of(config.init_from).get("action_names"))
    observation_spec, action_spec = infer_specs(loaded)
    demonstrations = _subset(conform_to_specs(loaded, observation_spec, action_spec), config, None)
    mask, action_spec = mask_for(config, observation_spec, action_spec, demonstrations)
    specs = with_recorded_dtypes(loaded, observation_spec, action_spec)
    return Task(None, False, *specs, None, demonstrations, text_encoder, mask)


def _demonstrations(
    config: TrainConfig, source: EnvSource, env: gymnasium.Env, needed: bool, *, trains_on_it: bool
) -> Demonstrations | None:
    observation_spec, action_spec = specs_of(env)
    if config.demos is not None:
        loaded = _load(config, observation_spec)
        if trains_on_it:  # Cloning makes no use of how an episode ends.
            loaded = _with_judged_ends(loaded, config, source, env)
        loaded = clean(loaded, time_limit(env)).announced()
    elif needed:
        loaded = _builtin(source, config)
    else:
        return None
    loaded = with_embeddings(loaded, source.text_encoder)
    read_actions = action_spec if config.use_actions else None
    fitted = conform_to_specs(
        loaded, observation_spec, read_actions, time_limit(env), clips_all=config.clip_actions
    )
    # Comparing the starts takes many resets, which may be costly where there is one copy.
    return _subset(fitted, config, None if source.is_single else env)


def _with_judged_ends(
    loaded: Demonstrations, config: TrainConfig, source: EnvSource, env: gymnasium.Env
) -> Demonstrations:
    reading = config.unmarked_ends or ("truncated" if goes_on_at_its_goal(env) else None)
    # Random actions may be illegal, over the budget, or taken by a real machine.
    has_mask = config.action_mask not in (None, NO_MASK) or mask_keys(specs_of(env)[0])
    is_risky = has_mask or config.step_budget or source.is_single
    probe = None if is_risky else functools.partial(ends_by_chance, env)
    return with_judged_ends(loaded, time_limit(env), reading, probe)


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


def _load(config: TrainConfig, observation_spec: Any = None) -> Demonstrations:
    """Loads the run's demonstrations, in the order and units of any policy that it starts from."""
    loaded = load_and_describe(config.demos, config.read_options(), observation_spec)
    if config.init_from is None:
        return loaded
    return matched_to_policy(loaded, description_of(config.init_from), config.read_options())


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
    for finding in findings(demonstrations, env) if config.demos else ():
        notice(finding)
    return demonstrations
