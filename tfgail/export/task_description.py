"""What an export says about its task. The rest stays in the run folder, which is not shipped."""

import os
from pathlib import Path
from typing import Any

from tfgail.runtime import authorship

_PUBLIC = ("env", "single_env", "action_mask", "horizon", "text_encoder", "revisions", "customized")
_PRIVATE = ("env_kwargs", "env_wrappers", "env_context", "env_function", "unrecorded")


def public_task(task: dict[str, Any]) -> dict[str, Any]:
    """Returns the task without its environment's arguments, wrappers, gin bindings and folders.

    If it had any that shape the environment, "customized" is true, since its name is not enough.
    """
    public = {key: task[key] for key in _PUBLIC if key in task}
    context, function = task.get("env_context") or {}, task.get("env_function") or {}
    is_users = ":" in str(task.get("env")) or bool(context.get("folders"))
    changes = [task.get(key) for key in ("customized", "env_kwargs", "env_wrappers", "unrecorded")]
    public["customized"] = any([*changes, function.get("kwargs"), is_users and context.get("gin")])
    if encoder := public.get("text_encoder"):
        public["text_encoder"] = without_folders(encoder)
    if revisions := public.get("revisions"):
        public["revisions"] = {without_folders(name): x for name, x in revisions.items()}
    return public


def public_description(description: dict[str, Any]) -> dict[str, Any]:
    """Returns an export's description, less the private entries that 0.1.0 wrote into it."""
    task = description.get("task")
    if isinstance(task, dict) and any(key in task for key in _PRIVATE):
        return description | {"task": public_task(task)}
    return description


def recorded_task(saved_model: Path) -> dict[str, Any] | None:
    """Returns the whole task of a run's own export, from the run.json beside it."""
    if (run := run_of(saved_model)) is None:
        return None
    task = authorship.json_object(run / "run.json").get("task")
    return task if isinstance(task, dict) else None


def run_of(saved_model: Path) -> Path | None:
    """Returns the run folder whose policy this is, or None if the export stands alone."""
    path = Path(os.path.abspath(saved_model))
    return path.parent if path.name == "policy" and path.with_name("run.json").exists() else None


def without_folders(name: Any) -> str:
    """Returns a Hugging Face model's name as it is, and a folder's as one in the current folder."""
    name = os.fspath(name)
    is_folder = name.startswith(("/", "~", ".")) or name.count("/") > 1
    return f"./{Path(name).name}" if is_folder else name
