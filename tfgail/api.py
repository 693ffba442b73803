"""Training from Python: `tfgail.train`, which the command line calls, and `tfgail.load_run`."""

import contextlib
import functools
import os
import random
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.adapters import gin_internals
from tfgail.adapters.gin_internals import Bindings
from tfgail.assembly.components import assemble, folder_for
from tfgail.assembly.preset_choice import presets_for
from tfgail.assembly.rebuilding import UNNEEDED_SETTINGS, rebuild_agent, restore_exported
from tfgail.assembly.task import Recordings, read_recordings
from tfgail.assembly.trained_run import TrainedRun
from tfgail.config.messages import plain_errors
from tfgail.config.parsing import Configuration, stored_settings
from tfgail.config.settings import Settings
from tfgail.core.errors import UserError, notice
from tfgail.distributed.cluster import check_reverb
from tfgail.distributed.strategies import strategy_for
from tfgail.distributed.workers import Workers
from tfgail.runtime.clock import Clock
from tfgail.runtime.trust import granted
from tfgail.training.run import Run
from tfgail.training.run_folder import RunFolder

Name = str | os.PathLike[str]


def train(
    gin_file: Name | Sequence[Name] | None = None,
    gin_params: str | Sequence[str] = (),
    *,
    trust: bool = False,
    **settings: Any,
) -> TrainedRun:
    """Trains a policy and exports it, or resumes the run that is in `root_dir`.

    The program's own gin configuration, signal handlers, and Python's and NumPy's global random
    states are as before when it returns. On Ctrl-C it saves a checkpoint, exports the best policy
    so far, and raises `KeyboardInterrupt`.

    Args:
        gin_file: A preset's name or a path, or a list of them, which apply in order. By default
            it is a preset that suits `demos` and `env`.
        gin_params: Bindings that apply after the files, such as "tfgail.PPOAgent.num_epochs = 3".
        trust: Whether to run the code that somebody else's operative_config.gin names.
        **settings: Any `tfgail.train` setting of docs/configuration.md, which apply last: `env`,
            `demos`, `root_dir`, `steps`, `callbacks` and so on. They may be Python objects.

    Returns:
        The run, with its `summary`, `policy` and `agent`.

    Raises:
        UserError: The settings or the data are unusable, or training failed.
    """
    with granted(trust):
        return train_as_command(
            _texts("gin_file", gin_file), _texts("gin_params", gin_params), settings
        )


def train_as_command(
    files: Sequence[str],
    bindings: Sequence[str],
    settings: dict[str, Any],
    arguments: Sequence[str] | None = None,
    started: float | None = None,
) -> TrainedRun:
    """Does the work of `train`, with a command's `arguments` and starting time for the report."""
    with _isolated() as inherited:
        if arguments is not None:
            inherited = {}
        elif ignored := {name for _, name in gin_internals.bindings().keys() - inherited.keys()}:
            notice(
                f"This run ignores what the program has bound for {', '.join(sorted(ignored))}. "
                "Give such bindings as gin_params."
            )
        run = prepare_run(files, bindings, settings, started, inherited)
        summary = run.execute(command=shlex.join(["tfgail", *arguments]) if arguments else None)
    agent = run.components.agent
    if run.agent_is_exported or not summary:
        return TrainedRun(run.folder, summary, lambda _: agent)
    return TrainedRun(run.folder, summary, functools.partial(restore_exported, agent, run.folder))


class Parsed(NamedTuple):
    """A run's configuration, the folder that it names, and the processes that train it."""

    configuration: Configuration
    folder: RunFolder
    workers: Workers

    @property
    def settings(self) -> Settings:
        return self.configuration.settings


def parse(
    files: Sequence[str],
    bindings: Sequence[str],
    flags: dict[str, Any],
    inherited: Bindings | None = None,
    *,
    trains: bool = False,
) -> Parsed:
    """Reads gin files, then bindings, then `flags`, over the settings of any run in the folder.

    A process that `trains` also joins any other workers, and takes the chief's stored settings.
    """
    configuration = Configuration(files, bindings, flags, inherited)
    with plain_errors():
        settings = configuration.settings
        online = settings.algorithm.make_feed().online
        strategy = (
            strategy_for(settings.cluster, online=online)
            if trains
            else tf.distribute.get_strategy()
        )
        workers = Workers(strategy)
        folder = folder_for(settings, configuration.name)
    folder.share_among(workers)
    if stored := folder.stored:
        configuration = Configuration(files, bindings, flags, inherited, stored)
    return Parsed(configuration, folder, workers)


def prepare_run(
    files: Sequence[str],
    bindings: Sequence[str],
    flags: dict[str, Any],
    started: float | None = None,
    inherited: Bindings | None = None,
) -> Run:
    """Builds and checks a run. Given no `files` and no agent, it picks the presets."""
    clock, started = Clock(), started or time.monotonic()
    clock.seconds["import"] = time.monotonic() - started
    with clock.measure("build"), plain_errors():
        recordings = None
        if not files:
            files, recordings = _presets(Configuration([], bindings, flags, inherited).settings)
        configuration, folder, workers = parse(files, bindings, flags, inherited, trains=True)
        configuration.check_portable()
        settings = configuration.settings
        check_reverb(settings.cluster, settings.algorithm.make_feed())
        components = assemble(settings, folder, workers, recordings)
    demos = settings.data.demos
    sources = demos if isinstance(demos, list | tuple) else [demos]
    folder.sources = [*configuration.own_files, *(x for x in sources if x is not None)]
    description = configuration.describe()
    return Run(settings, components, description, clock, started, configuration.arguments)


def _presets(settings: Settings) -> tuple[list[str], Recordings | None]:
    """Returns the presets of a run that names none, and the recordings if choosing read them."""
    if settings.algorithm.agent is not None:
        return [], None
    root, recordings = settings.run.root_dir, None
    if root and (stored := RunFolder(Path(root).expanduser()).stored) and stored.presets:
        return stored.presets, None
    data = settings.data
    if data.expert is None and data.demos is not None and settings.environment.env is not None:
        recordings = read_recordings(settings)
    demos = recordings.loaded if recordings else data.demos
    given = {"expert": data.expert, "demos": demos, "env": settings.environment.env}
    return presets_for(given | data.choosing()), recordings


def load_run(path: Name, *, trust: bool = False, **settings: Any) -> TrainedRun:
    """Opens a run that has exported a policy. Nothing in its folder changes.

    `summary` and `policy` need only the folder. `agent` is built when it is first read.

    Args:
        path: The run folder.
        trust: Whether `agent` may run the code that somebody else's run folder names.
        **settings: For `agent` alone, `tfgail.train` settings that the folder could not record or
            that have moved, such as an `agent` that was given as a Python function, or `demos`.

    Raises:
        UserError: The folder holds no such run.
    """
    folder = RunFolder(Path(path).expanduser().absolute())

    def make_agent(served: Any) -> TFAgent:
        with granted(trust), _isolated() as inherited, plain_errors():
            if (stored := folder.stored) is None:
                raise UserError(f"The run.json of {folder.root} is damaged, so it has no agent.")
            recorded = stored_settings(stored, UNNEEDED_SETTINGS | settings, inherited)
            return rebuild_agent(recorded, folder, served, has_new_demos="demos" in settings)

    return TrainedRun(folder, folder.require_summary(), make_agent)


@contextlib.contextmanager
def _isolated() -> Iterator[Bindings]:
    """Preserves the program's global state, and yields its bindings of names other than ours."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    bound = gin_internals.bindings()
    try:
        with gin_internals.preserved():
            yield {key: x for key, x in bound.items() if not key[1].startswith("tfgail.")}
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _texts(name: str, value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise UserError(f"{name} must be text or a list of texts, not {value!r}.")
    return list(map(os.fspath, items))
