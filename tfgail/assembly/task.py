"""Loads a run's environment and demonstrations, and checks that they match."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from tqdm import tqdm

from tfgail.assembly.inheritance import description_of
from tfgail.assembly.masking import mask_for
from tfgail.config.settings import Settings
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


class Recordings(NamedTuple):
    """A task's environment, and its demonstrations as they were read, before any cleaning."""

    source: EnvSource
    loaded: Demonstrations


def read_recordings(settings: Settings) -> Recordings:
    """Reads the demonstrations of a task that has an environment, as every preset would."""
    source = _source(settings)
    assert source.recipe  # It is worked out now, while gin still knows the source's functions.
    with (
        contextlib.ExitStack() as on_error,
        source.probe(single=settings.environment.single_env) as env,
    ):
        on_error.callback(source.close)
        loaded = _load(settings, specs_of(env)[0])
        on_error.pop_all()
    return Recordings(source, loaded)


def load_task(
    settings: Settings, recordings: Recordings | None = None, *, needs_env: bool, needs_demos: bool
) -> Task:
    """Loads the task, with built-in defaults, and checks the demonstrations against its specs."""
    if settings.data.demos is not None and settings.environment.env is None and not needs_env:
        return _offline_task(settings, _text_encoder(settings))
    source, loaded = recordings or (_source(settings), None)
    first = source.make() if recordings else source.probe(single=settings.environment.single_env)
    with contextlib.ExitStack() as on_error, first as env:
        on_error.callback(source.close)
        specs = specs_of(env)
        if settings.environment.action_mask not in (
            None,
            NO_MASK,
        ):  # A mistake shows before a long read.
            check_mask(str(settings.environment.action_mask), *specs)
        if loaded is None and settings.data.demos is not None:
            loaded = _load(settings, specs[0])
        demonstrations = None
        if loaded is not None or needs_demos:
            demonstrations = _demonstrations(settings, source, env, loaded, trains_on_it=needs_env)
        mask, _ = mask_for(settings, *specs, demonstrations, env)
        _announce(source, env, needs_env)
        on_error.pop_all()
    return Task(
        source,
        settings.environment.use_envpool,
        *specs,
        time_limit(env),
        demonstrations,
        source.text_encoder,
        mask,
    )


def _source(settings: Settings) -> EnvSource:
    given = settings.environment
    arguments = given.env_kwargs or {}, given.env_wrappers or (), _text_encoder(settings)
    return EnvSource(given.env or given.default_env, *arguments)


def _text_encoder(settings: Settings) -> TextEncoder | None:
    return (
        None
        if settings.environment.text_encoder is None
        else SentenceEncoder(settings.environment.text_encoder)
    )


def _offline_task(settings: Settings, text_encoder: TextEncoder | None) -> Task:
    if settings.environment.env_wrappers:
        raise UserError("env_wrappers is set, but there is no --env to wrap.")
    loaded = clean(_load(settings)).announced()
    loaded = with_embeddings(loaded, text_encoder)
    if settings.start.init_from is not None and loaded.action_names:
        loaded = with_word_order(
            loaded, description_of(settings.start.init_from).get("action_names")
        )
    observation_spec, action_spec = infer_specs(loaded)
    demonstrations = _subset(
        conform_to_specs(loaded, observation_spec, action_spec), settings, None
    )
    mask, action_spec = mask_for(settings, observation_spec, action_spec, demonstrations)
    specs = with_recorded_dtypes(loaded, observation_spec, action_spec)
    return Task(None, False, *specs, None, demonstrations, text_encoder, mask)


def _demonstrations(
    settings: Settings,
    source: EnvSource,
    env: gymnasium.Env,
    loaded: Demonstrations | None,
    *,
    trains_on_it: bool,
) -> Demonstrations:
    observation_spec, action_spec = specs_of(env)
    if loaded is not None:
        if trains_on_it:  # Cloning makes no use of how an episode ends.
            loaded = _with_judged_ends(loaded, settings, source, env)
        loaded = clean(loaded, time_limit(env)).announced()
    else:
        loaded = _builtin(source, settings)
    loaded = with_embeddings(loaded, source.text_encoder)
    read_actions = action_spec if settings.data.use_actions else None
    fitted = conform_to_specs(
        loaded,
        observation_spec,
        read_actions,
        time_limit(env),
        clips_all=settings.data.clip_actions,
    )
    # Comparing the starts takes many resets, which may be costly where there is one copy.
    return _subset(fitted, settings, None if source.is_single else env)


def _with_judged_ends(
    loaded: Demonstrations, settings: Settings, source: EnvSource, env: gymnasium.Env
) -> Demonstrations:
    reading = settings.data.unmarked_ends or ("truncated" if goes_on_at_its_goal(env) else None)
    # Random actions may be illegal, over the budget, or taken by a real machine.
    has_mask = settings.environment.action_mask not in (None, NO_MASK) or mask_keys(
        specs_of(env)[0]
    )
    is_risky = has_mask or settings.length.step_budget or source.is_single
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


def _load(settings: Settings, observation_spec: Any = None) -> Demonstrations:
    """Loads the run's demonstrations, in the order and units of any policy that it starts from."""
    loaded = load_and_describe(
        settings.data.demos, settings.reading.read_options(), observation_spec
    )
    if settings.start.init_from is None:
        return loaded
    return matched_to_policy(
        loaded, description_of(settings.start.init_from), settings.reading.read_options()
    )


def load_and_describe(
    source: Any, options: Mapping[str, Any], observation_spec: Any = None
) -> Demonstrations:
    """Loads demonstrations, and says how they were read."""
    loaded = load_demonstrations(source, observation_spec=observation_spec, **options)
    if lines := reading_lines(loaded):
        summary = f"Read {len(loaded):,} episodes of {loaded.num_steps:,} steps in all."
        LOGGER.info("%s", "\n  ".join([summary, *lines]))
    return loaded


def _builtin(source: EnvSource, settings: Settings) -> Demonstrations:
    env_id = source.name
    if env_id in builtin.SCRIPTS:
        notice(f"No --demos given: using script-generated demonstrations of {env_id}.")
        return builtin.builtin_demonstrations(env_id)
    if "BabyAI-" not in env_id:
        raise UserError(
            f"There are no built-in demonstrations for {env_id}, only for "
            f"{', '.join(builtin.SCRIPTS)} and the BabyAI levels. Give yours with --demos."
        )
    count = settings.data.recorded_episodes
    notice(f"No --demos given: minigrid's bot plays {count:,} episodes of {env_id}.")
    with dataclasses.replace(source, text_encoder=None).make() as env:
        seeds = tqdm(range(count), unit=" episodes", leave=False, disable=None)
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
    demonstrations: Demonstrations, settings: Settings, env: gymnasium.Env | None
) -> Demonstrations:
    """Selects episodes and steps. The `random` selection does not depend on the run's seed."""
    demonstrations = subset(demonstrations, **settings.data.choosing())
    for finding in findings(demonstrations, env) if settings.data.demos else ():
        notice(finding)
    return demonstrations
