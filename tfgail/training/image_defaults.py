"""The settings that adversarial and reinforcement runs take on large images, unless one is set."""

import dataclasses
import functools
from typing import Any

from tf_agents.specs import tensor_spec

from tfgail.core import specs
from tfgail.core.errors import LOGGER
from tfgail.core.factories import parameters_of
from tfgail.core.features import TaskFeatures
from tfgail.data.conform import conform_to_specs
from tfgail.envs.task import Task
from tfgail.networks.encoders.convolutional import PatchEncoder
from tfgail.training.agent_factory import bound_arguments, is_tfgails
from tfgail.training.run_folder import RunFolder
from tfgail.training.train_config import TrainConfig

_STEPS = {"on_policy": 300_000, "replay": 50_000}
_REPLAY_BYTES = 1_000_000_000
_AGENT = {
    "encoder": PatchEncoder,
    "num_epochs": 3,
    "minibatch_size": 128,
    "discriminator_encoder": PatchEncoder,
    "discriminator_batch_size": 64,
    "discriminator_updates": 8,
    "discriminator_augmentation": 0.05,
}
_FEED = {"rollout_steps": 64, "episodes": 4}
_REPLAY_FEED = {"updates": 16, "batch_size": 32, "compact_images": True}


def with_features(task: Task, features: TaskFeatures) -> Task:
    """Returns the task as a stored run read it. Without an environment, that includes its spec."""
    task = dataclasses.replace(task, stored_features=features)
    if task.source or task.demonstrations is None:
        return task
    spec = tensor_spec.to_nest_array_spec(features.observation_spec)
    conformed = conform_to_specs(task.demonstrations, spec, task.action_spec)
    return dataclasses.replace(task, observation_spec=spec, demonstrations=conformed)


def with_image_defaults(config: TrainConfig, task: Task, folder: RunFolder) -> TrainConfig:
    """Returns `config` with smaller batches and a convolutional encoder, if the task needs them.

    A folder of release 0.1.0 keeps the dense networks that its checkpoints hold.
    """
    assert config.feed is not None
    data = config.feed().data
    if data == "offline" or not task.features.has_large_images or folder.has_seeded_split:
        return config
    LOGGER.info("The observations hold images, so the defaults for images apply.")
    capacity = _REPLAY_BYTES // specs.size(task.observation_spec)
    feed = _REPLAY_FEED | {"capacity": capacity} if data == "replay" else _FEED
    return dataclasses.replace(
        config,
        agent=with_defaults(config.agent, _AGENT),
        generator=with_defaults(config.generator, _AGENT),
        feed=with_defaults(config.feed, feed),
        steps=config.steps or _STEPS.get(data),
    )


def with_defaults(factory: Any, defaults: dict[str, Any]) -> Any:
    """Gives one of tfgail's classes those of `defaults` that it takes and that are not bound."""
    if not is_tfgails(factory):
        return factory
    bound = {name for name, value in bound_arguments(factory).items() if value is not None}
    free = defaults.keys() & parameters_of(factory).keys() - bound
    return functools.partial(factory, **{name: defaults[name] for name in free})
