"""Writes a run's SavedModels."""

from pathlib import Path

from tfgail.agents.stock import traits_of
from tfgail.policies.export import export_policy
from tfgail.training.assembly import Components
from tfgail.training.train_config import TrainConfig


def write_exports(config: TrainConfig, components: Components, root: Path) -> None:
    """Writes the policy and the agent's other exports into folders under `root`."""
    task = components.task
    facts = {
        "task": {
            **(task.source.recipe if task.source else {"env": None, "env_kwargs": {}}),
            "action_mask": task.action_mask,
            "horizon": task.horizon,
            "text_encoder": config.text_encoder,
        },
        "demonstrations_sha256": task.demonstrations_hash,
    }
    export_policy(
        components.agent.policy, root / "policy", facts=facts, demonstrations=task.demonstrations
    )
    for name, export in traits_of(components.agent).exports.items():
        export(root / name)
