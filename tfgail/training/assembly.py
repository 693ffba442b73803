"""Builds a run's components from its settings."""

import dataclasses
import enum
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.stock import traits_of
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, notice
from tfgail.data.builtin import SCRIPTS
from tfgail.data.load import stem_of
from tfgail.data.split import Split, held_out_split, held_out_split_v1
from tfgail.distributed.strategies import strategy_for
from tfgail.distributed.workers import Workers
from tfgail.envs.action_mask import possible_masks
from tfgail.envs.source import EnvSource
from tfgail.envs.task import Task
from tfgail.evaluation.evaluators import (
    EpisodeEvaluator,
    Evaluator,
    HeldOutEvaluator,
)
from tfgail.evaluation.measurement import Measurement
from tfgail.export.expert import Expert, load_expert
from tfgail.feeds.feed import Feed, check_suits
from tfgail.networks.pretrained import pinned
from tfgail.training.agent_factory import make_agent, task_arguments
from tfgail.training.checkpoints import unfinished_start
from tfgail.training.fine_tuning import FineTuning, fine_tuning_of
from tfgail.training.image_defaults import with_image_defaults
from tfgail.training.inheritance import (
    check_task_is_known,
    inherited_revisions,
    source_copy,
    with_inherited,
    with_trained_bounds,
)
from tfgail.training.pairing_defaults import with_pairing_defaults
from tfgail.training.run_folder import RunFolder
from tfgail.training.start import Start, own_start
from tfgail.training.step_budget import Schedule, schedule_for
from tfgail.training.task import load_task
from tfgail.training.train_config import TrainConfig
from tfgail.training.warm_start import EPISODES as WARM_START_EPISODES
from tfgail.training.warm_start import WarmStart


class SeedStream(enum.IntEnum):
    """The independent random streams that derive from a run's seed."""

    WEIGHTS = 0
    SPLIT = 1
    FEED = 2
    SELECTION = 3
    REPORT = 4
    START = 5


def seed_for(config: TrainConfig, stream: SeedStream, step: int = 0) -> int:
    """Returns a stream's seed. Seeds are hashed, since a batch of envs takes consecutive ones."""
    return int(np.random.default_rng([config.seed, stream, step]).integers(2**30))


@dataclasses.dataclass(frozen=True)
class Components:
    """Everything that a run is built from.

    Attributes:
        folder: The run folder, which need not exist yet.
        task: The environment, the demonstrations and their specs.
        feed: The source of batches.
        agent: The agent that the loop trains.
        generator: The agent that acts: `agent` itself, unless that wraps a generator.
        start: Initialises the agent of a new run.
        evaluator: Scores the policy for selection, or is None if nothing is evaluated.
        successes: Plays the episodes that compare a trained policy with its start, or is None.
        training_data: The task's demonstrations, less those that are held out.
        held_out: The validation data of an offline run.
        expert: The expert that DAgger queries.
        schedule: The length of the run, and the episodes that it plays beside training.
        workers: The processes that train together.
    """

    folder: RunFolder
    task: Task
    feed: Feed
    agent: TFAgent
    generator: TFAgent
    start: Start
    evaluator: Evaluator | None
    successes: Callable[[], Measurement] | None
    training_data: Demonstrations | None
    held_out: Demonstrations | None
    expert: Expert | None
    schedule: Schedule
    workers: Workers

    @property
    def steps(self) -> int:
        return self.schedule.steps


def assemble(config: TrainConfig, name: str = "run") -> Components:
    """Builds and checks everything. Without a `root_dir`, the folder's name starts with `name`."""
    assert config.feed is not None and config.agent is not None
    feed = config.feed()
    workers = Workers(strategy_for(config, online=feed.online))
    queries_expert = feed.online and feed.data == "offline"
    needs_demos = not feed.online or (config.imitation and not queries_expert)
    folder = _folder(config, name, needs_env=feed.online)
    revisions, start_seed = inherited_revisions(config, folder), seed_for(config, SeedStream.START)
    config = with_inherited(config, folder)
    if config.expert is not None and not queries_expert:
        raise UserError("Only dagger.gin can ask an --expert. Other presets take --demos.")
    if feed.online and config.demos is not None:
        check_task_is_known(config)
    with pinned(revisions):
        task = load_task(config, needs_env=feed.online, needs_demos=needs_demos)
    task = dataclasses.replace(task, revisions=revisions)
    config = with_image_defaults(config, task, folder)
    assert config.feed is not None
    feed = config.feed()
    if feed.online and task.source and task.source.is_single:
        _use_one_environment(config, feed)
    expert = _expert(config, task) if queries_expert else None
    fine_tuning, warm_start = fine_tuning_of(config, task, folder), None
    starts_warm = config.init_from is not None and not fine_tuning
    # Once there is a checkpoint, only a run without an environment needs its source, for the specs.
    is_under_way = folder.has_checkpoint and not unfinished_start(folder.checkpoints)
    if starts_warm and not (task.source and is_under_way):
        warm_start = WarmStart(str(config.init_from), task, start_seed)
        task = warm_start.task
    if feed.online:  # A policy that is missing, or does not fit, has had its own error by now.
        check_task_is_known(config)
    task = with_trained_bounds(task, folder)
    config = with_pairing_defaults(config, folder, starts_warm=starts_warm)
    training_data, held_out = task.demonstrations, None
    if training_data is not None:
        training_data, held_out = split_demonstrations(config, training_data, folder)

    steps = config.steps or feed.default_steps(task.size)
    with workers.scope(), pinned(revisions):
        agent, generator = build_agent(config, task, training_data, steps, fine_tuning)
    traits = traits_of(agent)
    steps = steps or traits.default_steps
    check_suits(agent, feed.data)
    if config.imitation and traits.learns_from_reward:
        raise UserError(
            f"{type(agent).__name__} learns from the environment's reward, which an imitation run "
            "hides. Set tfgail.train.imitation = False, or make it the generator of "
            "@tfgail.GAILAgent."
        )
    _point_out_mask(config, task, generator)

    played = fine_tuning.played_episodes if fine_tuning else 0
    played += WARM_START_EPISODES if starts_warm and task.source else 0
    schedule = schedule_for(config, task, feed, steps, played)
    evaluator: Evaluator | None = None
    successes = None
    if held_out is not None and training_data is not None:
        evaluator = HeldOutEvaluator(
            agent, held_out, training_data, "latest" if config.export_latest else "held_out"
        )
    elif feed.online and schedule.interval:
        seed = seed_for(config, SeedStream.SELECTION)
        name = "distance" if config.imitation else "return"
        name = "latest" if queries_expert or config.export_latest else name
        episodes = schedule.episodes, schedule.reevaluation_episodes
        evaluator = EpisodeEvaluator(name, agent, task, *episodes, seed)
        if schedule.comparison_episodes:
            successes = functools.partial(evaluator.measure, schedule.comparison_episodes)
    start = own_start(agent)
    if warm_start:
        start = warm_start.start(agent, training_data, source_copy(folder))
    elif fine_tuning:
        start = fine_tuning.start(agent, task, folder, start_seed)
    return Components(
        folder,
        task,
        feed,
        agent,
        generator,
        start,
        evaluator,
        successes,
        training_data,
        held_out,
        expert,
        schedule,
        workers,
    )


def split_demonstrations(
    config: TrainConfig, demonstrations: Demonstrations, folder: RunFolder
) -> Split:
    """Returns the training data, and any that an offline run holds out."""
    assert config.feed is not None
    if config.feed().online or not config.evaluations:
        return demonstrations, None
    if folder.has_seeded_split:
        seed = seed_for(config, SeedStream.SPLIT)
        return held_out_split_v1(demonstrations, config.held_out_fraction, seed)
    return held_out_split(demonstrations, config.held_out_fraction)


def build_agent(
    config: TrainConfig,
    task: Task,
    training_data: Demonstrations | None,
    steps: int | None,
    fine_tuning: FineTuning | None,
) -> tuple[TFAgent, TFAgent]:
    """Returns the agent that the loop trains, and the one that acts."""
    assert config.feed is not None and config.agent is not None
    tf.keras.utils.set_random_seed(seed_for(config, SeedStream.WEIGHTS))
    offered = task_arguments(task) | {"demonstrations": training_data}
    if steps is not None:  # Otherwise the agent's own total_steps sets the run's length.
        offered["total_steps"] = None if config.feed().online else steps
    make_learner = fine_tuning.make if fine_tuning else make_agent
    if config.generator is None:
        agent = make_learner(config.agent, offered)
    else:
        offered["generator"] = make_learner(config.generator, offered)
        agent = make_agent(config.agent, offered)
    return agent, traits_of(agent).generator or offered.get("generator", agent)


def assemble_collector(config: TrainConfig) -> tuple[Task, Feed, TFAgent]:
    """Builds the task, the feed and the agent that acts, with demonstrations only for a clone."""
    folder = _folder(config, "collector", needs_env=True)
    revisions, config = inherited_revisions(config, folder), with_inherited(config, folder)
    reading = config if config.clone else dataclasses.replace(config, demos=None)
    with pinned(revisions):
        task = load_task(reading, needs_env=True, needs_demos=bool(config.clone))
    task, offered = dataclasses.replace(task, revisions=revisions), task_arguments(task)
    config = with_image_defaults(config, task, folder)
    factory = config.generator or config.agent
    assert factory is not None and config.feed is not None
    if fine_tuning := fine_tuning_of(config, task, folder):
        agent = fine_tuning.make(factory, offered | {"demonstrations": task.demonstrations})
    else:
        agent = make_agent(factory, offered | {"bc_steps": 0, "bc_weight": 0.0})
    return task, config.feed(), agent


def _folder(config: TrainConfig, name: str, *, needs_env: bool) -> RunFolder:
    if config.demos is not None and config.env is None and not needs_env:
        subject = stem_of(config.demos)
    else:
        subject = EnvSource(config.env or config.default_env).name
    name = f"{name}_{subject}_seed{config.seed}"
    root = config.root_dir or Path("runs", re.sub(r"[^\w.-]", "-", name))
    return RunFolder(Path(root).expanduser())


def _expert(config: TrainConfig, task: Task) -> Expert:
    source = config.expert
    if source is None:
        if task.env_id not in SCRIPTS:
            raise UserError(
                f"There is no built-in expert for {task.env_id}. Give one with --expert: a run "
                "folder, a SavedModel, or module:function."
            )
        notice(f"No --expert given: asking the built-in script for {task.env_id}.")
        source = SCRIPTS[task.env_id][0]
    return load_expert(source, task.observation_spec, task.action_spec)


def _use_one_environment(config: TrainConfig, feed: Any) -> None:
    if config.collectors or config.server:
        raise UserError(
            "Collectors each need a copy of the environment, and there is only one. Train in one "
            "process, with 'tfgail train' and without --collectors."
        )
    feed.use_one_environment()


def _point_out_mask(config: TrainConfig, task: Task, agent: TFAgent) -> None:
    if config.action_mask or task.action_mask:
        return
    if agent.policy.observation_and_action_constraint_splitter:
        return
    for key in possible_masks(task.observation_spec, task.action_spec)[:1]:
        notice(
            f"The observation's {key!r} may be a mask of legal actions, but that is not evident, "
            f"so it is a plain input. To enforce it, add --action_mask {key}."
        )
