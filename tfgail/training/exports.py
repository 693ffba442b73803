"""Writes a run's SavedModels."""

import functools
import os
from pathlib import Path
from typing import Any

from tf_agents.policies.tf_policy import TFPolicy

from tfgail.agents.stock import traits_of
from tfgail.export.folder import replacing_export
from tfgail.export.saved_model import export_policy
from tfgail.export.task_description import public_task
from tfgail.training.assembly import Components
from tfgail.training.named_code import signed_task
from tfgail.training.train_config import TrainConfig


def write_exports(
    config: TrainConfig, components: Components, root: Path, policy: TFPolicy | None = None
) -> None:
    """Writes the policy, by default the agent's, and its other exports into folders in `root`."""
    task, described = components.task, _describe_task(config, components)
    public = public_task(described)
    facts = {
        # With a signature, the user's own copy of the export may import the task's module.
        "task": signed_task(public) if ":" in (public["env"] or "") else public,
        "demonstrations_sha256": task.demonstrations_hash,
    }
    write_policy = functools.partial(
        export_policy,
        policy or components.agent.policy,
        facts=facts,
        demonstrations=task.demonstrations,
    )
    if root == components.folder.root:
        components.folder.write_task(signed_task(described))
    exports: dict[str, Any] = {"policy": write_policy, **traits_of(components.agent).exports}
    for name, export in exports.items():
        # These folders are the run's even when they are too damaged to show it.
        with replacing_export((root / name).resolve()) as draft:
            export(draft)


def _describe_task(config: TrainConfig, components: Components) -> dict[str, Any]:
    task = components.task
    return {
        **(task.source.recipe if task.source else {"env": None}),
        "action_mask": task.action_mask,
        "horizon": task.horizon,
        "text_encoder": config.text_encoder and os.fspath(config.text_encoder),
        "revisions": task.revisions,
    }
