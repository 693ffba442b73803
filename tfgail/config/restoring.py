"""Gives a resumed run the settings that it stored, in place of today's presets and defaults."""

import dataclasses
import tokenize

import gin

from tfgail.adapters import gin_internals, gin_statements
from tfgail.adapters.gin_internals import Bindings, Key
from tfgail.adapters.gin_statements import Binding
from tfgail.core.errors import LOGGER
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.storage import named_code
from tfgail.storage.stored_run import StoredRun

# These may change when a run is resumed, or are compared by other means.
FREE = {
    f"train.{name}"
    for name in (
        *("root_dir", "seed", "allow_changes", "callbacks", "steps", "minutes"),
        *("env", "use_envpool", "single_env", "env_processes", "demos", "max_gigabytes"),
        *("final_episodes", "animation"),
        *(field.name for field in dataclasses.fields(ClusterConfig)),
    )
}
# The command alone says what is run, read and connected to, since a folder may be a stranger's.
_FROM_THE_COMMAND = FREE - {"train.steps"} | {
    f"train.{name}"
    for name in (
        *("agent", "generator", "feed", "clone", "init_from"),
        *("env_kwargs", "env_wrappers", "expert", "text_encoder"),
    )
}


def restore(stored: StoredRun, own: Bindings, *, has_same_presets: bool) -> None:
    """Replaces the presets' bindings, which gin holds, by those of the stored run.

    A setting that the user gave then and leaves out now is not restored, so it shows as a change.
    Neither is one that names code, which therefore needs no trust.

    Args:
        stored: The run that is resumed.
        own: The user's bindings, which stay.
        has_same_presets: If false, the user has asked for other presets, which then stay too.
    """
    parsed = gin_internals.bindings()

    def is_open(key: Key, parameter: str) -> bool:
        name = gin_internals.short_name(key, parameter)
        is_ours = key[1].startswith("tfgail.") and not key[1].startswith("tfgail.load_")
        is_preset = parameter in parsed.get(key, ())
        is_users = parameter in own.get(key, ()) or name in stored.given
        return (
            not (is_users or name in _FROM_THE_COMMAND)
            and (is_ours or is_preset)
            and (has_same_presets or not is_preset)
        )

    found = _bindings_in(stored.operative_config() if has_same_presets else "")
    used = {key for key, _ in found}
    found = _bindings_in(stored.upgraded_config("")) | found
    for key in used & parsed.keys():
        for parameter in parsed[key]:  # A preset may have gained a setting since.
            if is_open(key, parameter) and (key, parameter) not in found:
                gin_internals.unbind(key, parameter)
    for (key, parameter), binding in found.items():
        if is_open(key, parameter) and named_code.is_plain(binding):
            gin.parse_config(str(binding._replace(selector=key[1])))

    now = gin_internals.bindings()
    if differing := [
        gin_internals.short_name(key, parameter)
        for key, values in parsed.items()
        for parameter, value in values.items()
        if key in used and now.get(key, {}).get(parameter) != value
    ]:
        LOGGER.info("The run keeps its own %s, and not the presets'.", ", ".join(differing))


def _bindings_in(text: str) -> dict[tuple[Key, str], Binding]:
    """Returns the bindings of known names. A damaged text has none, so the presets then stay."""
    try:
        bindings = gin_statements.parse(text).bindings
    except (SyntaxError, ValueError, tokenize.TokenError):
        return {}
    owners = (x.selector and gin_statements.registered(x.selector) for x in bindings)
    pairs = zip(bindings, owners, strict=True)
    return {((x.scope, owner.name), x.argument): x for x, owner in pairs if owner}
