"""Checks the code that a run folder names, before any of it is imported.

What needs no trust is what this process has loaded anyway: modules that are imported, registered
tasks, and the classes that agents are made of.
"""

import json
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import tree

from tfgail.adapters import gin_statements
from tfgail.adapters.gin_statements import Binding, Reference
from tfgail.runtime import trust

_SIGNED = "# Signature: "
_SIGNATURE = re.compile(f"^{_SIGNED}(\\w*)\n", re.MULTILINE)
# These settings of `tfgail.train` take "module:name". So does any that a macro stands for.
_IMPORTING = ("env", "default_env", "env_wrappers", "expert", "")
# tfgail imports these by itself, for the tasks that they register.
_SIMULATORS = ("minigrid", "gymnasium_robotics", "gym_pusht")
_PARTS = (
    *("tfgail.agents.", "tfgail.feeds.", "tfgail.networks.", "tfgail.policies."),
    *("tf_agents.agents.", "tf_agents.networks.", "keras.src.optimizers."),
)
_ACTIVATIONS = "tf.nn."


def signed_config(text: str) -> str:
    """Returns the text of operative_config.gin, with the signature as its last line."""
    return f"{text}{_SIGNED}{trust.signature(text)}\n"


def check_config(path: Path, text: str, replaced: Collection[str]) -> None:
    """Refuses a received operative_config.gin that names code.

    Args:
        path: The file.
        text: Its content.
        replaced: The settings of `tfgail.train` whose recorded values will not be used.
    """
    found = _SIGNATURE.search(text)
    if not trust.is_trusted(_SIGNATURE.sub("", text, 1), found and found[1]) and (
        code := list(_code_in_gin(text, replaced))
    ):
        raise trust.refusal(path, code)


def is_plain(binding: Binding) -> bool:
    """Returns whether a stored binding names no code and no macro, and so needs no trust."""
    values = tree.flatten(binding.value)
    has_macro = any(isinstance(x, Reference) and x.text.startswith("%") for x in values)
    return binding.argument != "*" and not has_macro and not _names_code(binding, ())


def signed_task(task: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's description of its task, with a signature."""
    return task | {"signature": trust.signature(_text_of(task))}


def is_trusted(task: dict[str, Any]) -> bool:
    return trust.is_trusted(_text_of(task), task.get("signature"))


def checked_task(path: Path, task: dict[str, Any], env: str | None = None) -> dict[str, Any]:
    """Returns what may be given to `EnvSource.from_recipe`, or refuses a received task's code.

    Args:
        path: The folder that describes the task.
        task: That description.
        env: The environment that the user named, if any.
    """
    if is_trusted(task):
        return task
    context, recorded = task.get("env_context", {}), task.get("env")
    imports, bindings = context.get("imports", ()), context.get("gin", "")
    makers = [*filter(None, task.get("env_wrappers", ()))]
    code, is_used = [], env in (None, recorded)
    if is_used and (function := task.get("env_function")) and function != {"name": env}:
        makers.insert(0, function)
    elif is_used and env is None and not _is_loaded(recorded):
        code.append(str(recorded))
    code += [_call(maker) for maker in makers]
    is_built_in = recorded in gymnasium.registry or (
        ":" not in str(recorded) and any(name.startswith(_SIMULATORS) for name in imports)
    )
    if not code and (is_built_in or not is_used):
        return task | {"env_context": {}}
    known = {*sys.modules, (env or "").partition(":")[0]}
    code += [f"import {name}" for name in imports if name not in known]
    code += _code_in_gin(bindings, ())
    if not code:
        return task | {"env_context": {"gin": bindings}}
    if is_used and task.get("env_kwargs"):
        code.append(f"with the arguments {task['env_kwargs']}")
    raise trust.refusal(
        path, [*code, *(f"from the folder {x}" for x in context.get("folders", ()))]
    )


def _text_of(task: dict[str, Any]) -> str:
    """Returns the same text before and after the task has been stored as JSON."""
    stored = json.loads(json.dumps(task))
    return json.dumps({key: x for key, x in stored.items() if key != "signature"}, sort_keys=True)


def _call(maker: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={x!r}" for name, x in maker.get("kwargs", {}).items())
    return f"{maker['name']}({arguments})" + (f" as @{maker['gin']}" if "gin" in maker else "")


def _code_in_gin(text: str, replaced: Collection[str]) -> Iterator[str]:
    imports, includes, bindings = gin_statements.parse(text)
    yield from (f"import {name}" for name in imports if name not in sys.modules)
    yield from (f"include {name!r}" for name in includes)
    yield from (str(binding) for binding in bindings if _names_code(binding, replaced))


def _names_code(binding: Binding, replaced: Collection[str]) -> bool:
    owner = gin_statements.registered(binding.selector or "gin.macro")
    if owner is None:
        return True
    is_setting = owner.name == "tfgail.train"
    is_unused = is_setting and not binding.scope and binding.argument in replaced
    for reference in binding.references:
        if not _is_part(reference) and not (
            is_unused and gin_statements.registered(reference.name)
        ):
            return True
    if is_unused or binding.argument not in _IMPORTING:
        return False
    return not all(_is_loaded(x) for x in tree.flatten(binding.value) if isinstance(x, str))


def _is_part(reference: Reference) -> bool:
    """Returns whether it names a loaded agent, feed, network, optimiser or activation."""
    if (found := gin_statements.registered(reference.name)) is None:
        return False
    bases = getattr(found.wrapped, "__mro__", ())
    return found.name.startswith(_ACTIVATIONS) or any(
        base.__module__.startswith(_PARTS) for base in bases
    )


def _is_loaded(name: Any) -> bool:
    """Returns whether the text names no module, or else a task that is registered already."""
    module, _, task = str(name).rpartition(":")
    return not module or (module in sys.modules and task in gymnasium.registry)
