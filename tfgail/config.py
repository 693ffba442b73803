"""Gin names. `import tfgail.config` registers them, also from inside a gin file."""

import contextlib
import functools
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gin
import gin.tf.external_configurables  # Names TensorFlow's optimisers.

import tfgail
from tfgail.adapters import gin_internals, gin_registry, gin_statements
from tfgail.core.errors import UserError, nearest, notice
from tfgail.core.factories import parameters_of
from tfgail.envs import recipe
from tfgail.feeds.dagger import DAggerFeed
from tfgail.feeds.offline import DemonstrationFeed
from tfgail.feeds.replay import ReplayFeed
from tfgail.feeds.rollout import EpisodeFeed, RolloutFeed
from tfgail.runtime import trust
from tfgail.training import gin_files, keywords, named_code
from tfgail.training.changes import Settings
from tfgail.training.gin_files import GinFiles
from tfgail.training.loop import Hook
from tfgail.training.run import Run
from tfgail.training.run_folder import OPERATIVE_CONFIG, RunFolder
from tfgail.training.train_config import TrainConfig

__all__: list[str] = []
Bindings = dict[gin_internals.Key, dict[str, Any]]

for _configurable in (
    *(getattr(tfgail, name) for name in tfgail.__all__ if name.endswith("Agent")),
    tfgail.ConvolutionalEncoder,
    tfgail.FlowHead,
    tfgail.RoboticsTransformer,
    tfgail.SequencePolicy,
    tfgail.load_demonstrations,
    tfgail.load_environment,
    DAggerFeed,
    DemonstrationFeed,
    EpisodeFeed,
    ReplayFeed,
    RolloutFeed,
):
    gin.external_configurable(_configurable, module="tfgail")
_train_config = gin.external_configurable(TrainConfig, "train", module="tfgail")
gin_registry.yield_short_names()

# These may change when a run is resumed, or are compared by other means.
_RESUMABLE_SETTINGS = {
    *("root_dir", "steps", "use_envpool", "single_env", "final_episodes", "checkpoint_seconds"),
    *("stall_seconds", "allow_changes", "animation", "max_gigabytes", "callbacks"),
    *("collectors", "server", "max_staleness", "wait_seconds", "device", "replicas"),
    *("env", "demos", "seed", "env_processes", "minutes"),
}
# Collectors inherit the environment, and need neither of the others.
_KNOWN_TO_COLLECTORS = {"env", "env_kwargs", "env_wrappers", "demos", "callbacks"}


def prepare_run(
    files: Sequence[str],
    bindings: Sequence[str],
    flags: dict[str, object],
    started: float | None = None,
    inherited: Bindings | None = None,
) -> Run:
    """Builds a run from gin files, then bindings, then `flags` for `tfgail.train`, in order.

    The `inherited` bindings apply wherever none of those has set the same parameter.
    """
    named, from_files = _parse_for_folder(files, bindings, flags)
    run = _build_run(named, from_files, bindings, flags, started, inherited)
    # The name of a default folder depends on the task, so it is only known now.
    if (release := run.folder.earlier_release) not in (None, named.release):
        run.components.task.close()
        named = named._replace(release=release)
        return _build_run(
            named, _parse(named, bindings, flags), bindings, flags, started, inherited
        )
    return run


def _parse_for_folder(
    files: Sequence[str], bindings: Sequence[str], flags: dict[str, object]
) -> tuple[GinFiles, Bindings]:
    """Parses the settings, with the defaults of the release whose run they resume or repeat."""
    named = GinFiles([gin_files.find(name) for name in files])
    from_files = _parse(named, bindings, flags)
    root = gin_internals.bound_value(("", "tfgail.train"), "root_dir")
    roots = [Path(root).expanduser()] if isinstance(root, str) else []
    roots += [path.parent for path in named.given if path.name == OPERATIVE_CONFIG]
    folders = (folder for folder in map(RunFolder, roots) if folder.is_run)
    if release := next(filter(None, (folder.earlier_release for folder in folders)), None):
        named = named._replace(release=release)
        from_files = _parse(named, bindings, flags)
    return named, from_files


def _build_run(
    named: GinFiles,
    from_files: Bindings,
    bindings: Sequence[str],
    flags: dict[str, object],
    started: float | None,
    inherited: Bindings | None,
) -> Run:
    """Builds the run from the settings that have just been parsed."""
    flag_bindings, objects = _split_flags(flags)
    # The release that started the run had no settings for its defaults, so these are no changes.
    restored = (x for path in named.defaults for x in gin_statements.parse(_read(path)).bindings)
    defaults = _bindings("\n".join(map(str, restored)))
    given = _bindings(gin.config_str(max_line_length=10**6))
    given = {name: value for name, value in given.items() if defaults.get(name) != value}
    bound = gin_internals.bindings()
    gin_internals.add_defaults(inherited or {})
    arguments = [f"--gin_file={path}" for path in (*named.defaults, *named.paths)]
    arguments += [f"--gin_param={binding}" for binding in (*bindings, *flag_bindings)]
    arguments.append("--trust")  # This process has checked the files.
    with plain_errors():
        config = _train_config(**objects)
        if config.collectors and (local := objects.keys() - _KNOWN_TO_COLLECTORS):
            raise UserError(
                f"Collectors are other processes, so {' and '.join(sorted(local))} must be set "
                "in gin, and not as a Python object."
            )
        name = "+".join(path.stem for path in named.given)
        run = Run(config, functools.partial(_describe, given, objects), name, started, arguments)
    demos = config.demos if isinstance(config.demos, list | tuple) else [config.demos]
    run.folder.sources = [*named.users, *(source for source in demos if source is not None)]
    for key, values in bound.items():
        ours = f"tfgail.{key[1].rpartition('.')[2]}"
        if gin_internals.was_called(key):
            continue
        if gin_internals.was_called((key[0], ours)):
            notice(f"This run uses {ours}, so the settings of {key[1]} do not apply to it.")
        elif key[1] == ours and values != from_files.get(key):
            notice(f"This run does not use {key[1]}, so its settings have no effect.")
    return run


def prepare_train_config(
    files: Sequence[str], bindings: Sequence[str], flags: dict[str, object]
) -> TrainConfig:
    """Returns the settings from gin files, then bindings, then `flags`, without building a run."""
    _parse_for_folder(files, bindings, flags)
    return _train_config()


def recorded_train_config(
    folder: RunFolder, flags: dict[str, object], inherited: Bindings
) -> TrainConfig:
    """Returns the settings in a run's operative_config.gin, with `flags` in place of their own.

    Its `demos` are an empty list if they were a Python object.
    """
    text = _read_checked(flags, folder.operative_config)
    text = text.replace(keywords.binding("demos", None), "tfgail.train.demos = []")
    _parse(GinFiles([], folder.earlier_release), [text], flags, skip_unknown=True)
    gin_internals.add_defaults(inherited)
    return _train_config(**_split_flags(flags)[1])


def read_settings(
    files: Sequence[str], bindings: Sequence[str], flags: dict[str, object]
) -> dict[str, Any]:
    """Returns the `tfgail.train` settings that are bound, which need not make a whole run."""
    _parse(GinFiles([gin_files.find(name) for name in files]), bindings, flags)
    return gin.get_bindings("tfgail.train")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Strips the call stack that gin appends to a `UserError`'s message."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error).split("\n  In call to configurable")[0]) from None


def _split_flags(flags: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Returns the gin lines of the flags that have one, and the other flags.

    Those bypass gin, which would copy them.
    """
    known, lines, objects = parameters_of(TrainConfig), [], {}
    for name, value in keywords.plain(flags).items():
        if name not in known:
            raise UserError(f"tfgail.train has no setting {name!r}.{nearest(name, known)}")
        if keywords.is_literal(value):
            lines.append(f"tfgail.train.{name} = {value!r}")
        elif selector := gin_internals.selector_of(value):
            lines.append(f"tfgail.train.{name} = @{selector}")
        else:
            objects[name] = value
    return lines, objects


def _describe(given: dict[str, str], objects: dict[str, Any]) -> tuple[Settings, str]:
    """Returns the settings of the run that has just been built, and its operative_config.gin."""
    given = given | {
        f"train.{name}": keywords.description(name, value)
        for name, value in objects.items()
        if name not in _RESUMABLE_SETTINGS
    }
    settings = _bindings(gin.operative_config_str(max_line_length=10**6)) | given
    lines = [keywords.binding(name, x) for name, x in objects.items() if name != "callbacks"]
    text = "".join(f"{line}\n" for line in (gin.operative_config_str().rstrip(), *lines))
    return Settings(settings, list(given)), named_code.signed_config(text)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read the gin file {path}: {error}") from error


def _read_checked(flags: dict[str, object], path: Path) -> str:
    """Returns a gin file's text. One that a run wrote may name only what the user trusts."""
    text = _read(path)
    if path.name != OPERATIVE_CONFIG:
        return text
    with _gin_errors():
        named_code.check_config(path, text, flags)
    _search_beside(path)
    return text


def _search_beside(path: Path) -> None:
    """Lets imports find the modules that a gin file may name."""
    if path.name != OPERATIVE_CONFIG or trust.is_granted():
        recipe.search([str(path.parent.resolve())])
    if path.name == OPERATIVE_CONFIG and (folder := RunFolder(path.parent)).is_run:
        task = (folder.read_record() or {}).get("task") or {}
        if named_code.is_trusted(task):
            recipe.search(task.get("env_context", {}).get("folders", ()))


def _parse(
    named: GinFiles,
    bindings: Sequence[str],
    flags: dict[str, object],
    *,
    skip_unknown: bool = False,
) -> Bindings:
    """Replaces gin's configuration, and returns the bindings that came from the files alone."""
    flag_bindings, objects = _split_flags(flags)
    gin.clear_config()
    read = functools.partial(_read_checked, flags)
    with _gin_errors():
        for path in named.users:
            _search_beside(path)
        if isinstance(flags.get("env"), str):  # Bindings may name what its module defines.
            recipe.resolve(str(flags["env"]))
        with gin_registry.importing_on_demand(), gin_internals.including(named.included, read):
            for path in (*named.defaults, *named.paths):
                gin.parse_config(read(path))
            from_files = gin_internals.bindings()
            gin.parse_config(list(bindings), skip_unknown)
            gin.parse_config([*flag_bindings, *(f"tfgail.train.{x} = None" for x in objects)])
        gin.finalize()
        gin_registry.unlock()
    _check_scopes()
    return from_files


@contextlib.contextmanager
def _gin_errors() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    # Gin reports a bad line with whichever exception its parser met.
    except Exception as error:
        raise UserError(f"Cannot read the gin settings: {_explain(error)}") from error


def execute(
    run: Run, hooks: Sequence[Hook] = (), arguments: Sequence[str] | None = None
) -> dict[str, Any]:
    """Executes a run and returns its summary. The report shows the command-line `arguments`."""
    return run.execute(hooks, shlex.join(["tfgail", *arguments]) if arguments else None)


def _explain(error: Exception) -> str:
    if found := re.search(
        r"Configurable '(\S+)' doesn't have a parameter named '(\w+)'", str(error)
    ):
        known = parameters_of(gin_internals.wrapped(found[1]))
        return f"{found[1]} has no setting {found[2]!r}.{nearest(found[2], known)}"
    if found := re.search(
        r"No configurable matching (?:reference )?'@?(?:\w+/)*([\w.]+)", str(error)
    ):
        names = gin_internals.registered_names()
        ours = [name for name in names if name.startswith("tfgail.")]
        advice = nearest(f"tfgail.{found[1].rpartition('.')[2]}", ours, 0.8)
        return f"nothing is named {found[1]!r}.{advice or nearest(found[1], names)}"
    return (
        f"{error}\nNames start with 'tfgail.' and text needs quotes: "
        "tfgail.train.env = 'Hopper-v4'."
    )


def _check_scopes() -> None:
    """Refuses a binding whose scope no reference opens, which gin would silently ignore."""
    opened = gin_internals.referenced_scopes()
    for scope, name in gin_internals.bindings():
        for part in scope.split("/") if scope and name != "gin.macro" else ():
            if part not in opened:
                advice = nearest(part, opened) or " Leave the scope out."
                raise UserError(
                    f"No reference has the scope {part!r}, so {scope}/{name} would be "
                    f"ignored.{advice}"
                )


def _bindings(text: str) -> dict[str, str]:
    """Parses gin's printed configuration into the settings that a resumed run must share."""
    free = {f"train.{name}" for name in _RESUMABLE_SETTINGS}
    pairs = re.findall(r"^([\w./]+) = (.*)$", text, re.MULTILINE)
    # Gin prints the shortest name that is unique, which depends on what has been imported.
    short = re.compile(r"\b(?:\w+\.)+(?=\w+\.\w+$)|(?<=@)(?:\w+\.)+")
    settings = {
        short.sub("", name): short.sub("", value) if "@" in value else value
        for name, value in pairs
    }
    return {name: value for name, value in settings.items() if name not in free}
