"""Reads a run's settings into gin, from the presets or its folder, and then from the user."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from tfgail.adapters import gin_internals, gin_registry
from tfgail.adapters.gin_internals import Bindings
from tfgail.config import keywords, messages, presets, restoring
from tfgail.config.settings import Settings
from tfgail.core.errors import UserError, notice
from tfgail.envs import recipe
from tfgail.runtime import trust
from tfgail.storage import named_code
from tfgail.storage.stored_run import OPERATIVE_CONFIG, Description, StoredRun

# Collectors inherit the environment, and need neither of the others.
_KNOWN_TO_COLLECTORS = {"env", "env_kwargs", "env_wrappers", "demos", "callbacks"}


class Configuration:
    """Replaces gin's configuration with a run's, and reads the settings from it.

    Args:
        files: Gin files and presets, which apply in order.
        bindings: Gin lines, which apply after the files.
        flags: Values for `tfgail.train`, which apply last and may be Python objects.
        inherited: The program's bindings, which apply wherever nothing else has set a parameter.
        stored: The run that is resumed. Its settings take the place of the presets'.

    Attributes:
        settings: The settings of `tfgail.train`.
        name: The files' names, for a folder's.
        own_files: Those of the files that are not presets.
        arguments: The command-line flags that give another process the same settings.
    """

    def __init__(
        self,
        files: Sequence[str],
        bindings: Sequence[str],
        flags: Mapping[str, Any],
        inherited: Bindings | None = None,
        stored: StoredRun | None = None,
    ) -> None:
        self._paths, self._stored = [presets.find(name) for name in files], stored
        self.name = "+".join(path.stem for path in self._paths)
        self.own_files = [path for path in self._paths if not presets.is_preset(path)]
        lines, self._objects = keywords.split(flags)
        self.arguments = [f"--gin_file={path}" for path in self._paths]
        self.arguments += [f"--gin_param={binding}" for binding in (*bindings, *lines)]
        self.arguments.append("--trust")  # This process has checked the files.
        self._lines = [*bindings, *lines, *(f"tfgail.train.{x} = None" for x in self._objects)]
        self._flags = flags

        # Gin does not say where a binding came from, so the user's are first parsed alone.
        self._presets: list[str] | None = []
        self._parse(self._read_own)
        own, self._own_values = gin_internals.bindings(), _values_in(gin.config_str)
        self._parse(functools.partial(_read, flags))
        self._parsed = gin_internals.bindings()
        with messages.parsing_errors():
            if stored:
                kept = gin_internals.merged(inherited or {}, own)
                restoring.restore(
                    stored, kept, has_same_presets=stored.presets in (None, self._presets)
                )
            gin.finalize()
            gin_registry.unlock()
        messages.check_scopes()
        self._bound_values = _values_in(gin.config_str)
        gin_internals.add_defaults(inherited or {})
        self.settings = _settings(self._objects)

    def check_portable(self) -> None:
        """Refuses Python objects that the run's own collectors would have to be given."""
        local = self._objects.keys() - _KNOWN_TO_COLLECTORS
        if self.settings.cluster.collectors and local:
            raise UserError(
                f"Collectors are other processes, so {' and '.join(sorted(local))} must be set "
                "in gin, and not as a Python object."
            )

    def describe(self) -> Description:
        """Returns the settings of the run that has just been built, and names any unused ones."""
        self._point_out_unused()
        objects = {
            f"train.{name}": keywords.description(name, value)
            for name, value in self._objects.items()
            if f"train.{name}" not in restoring.FREE
        }
        values = self._bound_values | _values_in(gin.operative_config_str) | objects
        own = self._own_values | objects
        # To repeat a stored value, as operative_config.gin does, is not to choose it.
        before, was_given = (
            (self._stored.settings, self._stored.given) if self._stored else ({}, ())
        )
        given = [name for name, x in own.items() if before.get(name) != x or name in was_given]
        lines = [keywords.binding(x, y) for x, y in self._objects.items() if x != "callbacks"]
        text = "".join(f"{line}\n" for line in (gin.operative_config_str().rstrip(), *lines))
        return Description(
            {name: x for name, x in values.items() if name not in restoring.FREE},
            given,
            {name for name, x in values.items() if self._bound_values.get(name, "None") != x}
            - {*objects, *was_given},
            self._presets,
            named_code.signed_config(text),
        )

    def _parse(self, read: Any) -> None:
        gin.clear_config()
        find = functools.partial(presets.find_included, self.own_files)
        with messages.parsing_errors():
            for path in self.own_files:
                _search_beside(path)
            if isinstance(env := self._flags.get("env"), str):
                recipe.resolve(env)  # Bindings may name what its module defines.
            with gin_registry.importing_on_demand(), gin_internals.including(find, read):
                for path in self._paths:
                    gin.parse_config(read(path))
                self._from_files = gin_internals.bindings()
                gin.parse_config(self._lines)

    def _read_own(self, path: Path) -> str:
        """Returns the text of one of the user's files. Of a preset, it only notes the name."""
        names: Sequence[str] | None = [path.name] if presets.is_preset(path) else []
        if self._stored and path.resolve() == (self._stored.root / OPERATIVE_CONFIG).resolve():
            names = self._stored.presets
        is_known = self._presets is not None and names is not None
        self._presets = [*(self._presets or ()), *(names or ())] if is_known else None
        return "" if presets.is_preset(path) else _read(self._flags, path)

    def _point_out_unused(self) -> None:
        for key, values in self._parsed.items():
            ours = f"tfgail.{key[1].rpartition('.')[2]}"
            if gin_internals.was_called(key):
                continue
            if gin_internals.was_called((key[0], ours)):
                notice(f"This run uses {ours}, so the settings of {key[1]} do not apply to it.")
            elif key[1] == ours and values != self._from_files.get(key):
                notice(f"This run does not use {key[1]}, so its settings have no effect.")


def stored_settings(stored: StoredRun, flags: Mapping[str, Any], inherited: Bindings) -> Settings:
    """Returns the settings in a run's operative_config.gin, with `flags` in place of their own.

    Its `demos` are an empty list if they were a Python object.
    """
    text = _read(flags, stored.root / OPERATIVE_CONFIG)
    text = text.replace(keywords.binding("demos", None), "tfgail.train.demos = []")
    lines, objects = keywords.split(flags)
    gin.clear_config()
    with messages.parsing_errors():
        with gin_registry.importing_on_demand():
            gin.parse_config(text, skip_unknown=True)
            gin.parse_config([*lines, *(f"tfgail.train.{x} = None" for x in objects)])
        gin.finalize()
        gin_registry.unlock()
    gin_internals.add_defaults(inherited)
    return _settings(objects)


def _settings(objects: Mapping[str, Any]) -> Settings:
    with messages.plain_errors():
        return gin.get_configurable("tfgail.train")(**objects)


def _read(flags: Mapping[str, Any], path: Path) -> str:
    """Returns a gin file's text. One that a run wrote may name only what the user trusts."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read the gin file {path}: {error}") from error
    if path.name != OPERATIVE_CONFIG:
        return text
    with messages.parsing_errors():
        named_code.check_config(path, text, flags)
    _search_beside(path)
    stored = StoredRun.read(path.parent)
    return stored.upgraded_config(text) if stored else text


def _search_beside(path: Path) -> None:
    """Lets imports find the modules that a gin file may name."""
    if path.name != OPERATIVE_CONFIG or trust.is_granted():
        recipe.search([str(path.parent.resolve())])
    stored = StoredRun.read(path.parent) if path.name == OPERATIVE_CONFIG else None
    if stored and named_code.is_trusted(task := stored.task or {}):
        recipe.search(task.get("env_context", {}).get("folders", ()))


def _values_in(printer: Any) -> dict[str, str]:
    """Returns the text of each binding that one of gin's printers gives, by its short name."""
    # Gin rules its headings to this length too, so a search of the whole text would be slow.
    lines = printer(max_line_length=10**6).split("\n")
    pairs = [found.groups() for x in lines if (found := re.match(r"([\w./]+) = (.*)", x))]
    # Gin prints the shortest name that is unique, which depends on what has been imported.
    short = re.compile(r"\b(?:\w+\.)+(?=\w+\.\w+$)|(?<=@)(?:\w+\.)+")
    return {
        short.sub("", name): short.sub("", value) if "@" in value else value
        for name, value in pairs
    }
