"""The settings that an agent needs in certain company, unless the user has set them."""

import dataclasses

from tfgail.agents.airl import AIRLAgent
from tfgail.training.agent_factory import is_kind_of
from tfgail.training.image_defaults import with_defaults
from tfgail.training.run_folder import RunFolder
from tfgail.training.train_config import TrainConfig

# Advantages from an untrained critic would undo a policy that is already good.
_WARM_STARTED = {"warmup_rounds": 5}
# AIRL's discriminator tells a narrow policy from the expert by its probabilities alone.
_UNDER_AIRL = {"initial_temperature": 0.3}


def with_pairing_defaults(
    config: TrainConfig, folder: RunFolder, *, starts_warm: bool
) -> TrainConfig:
    """Returns `config` with those settings. A run of an earlier release goes on without them."""
    defaults: dict[str, float] = {**_WARM_STARTED} if starts_warm else {}
    defaults |= _UNDER_AIRL if is_kind_of(config.agent, AIRLAgent) else {}
    if not defaults or folder.earlier_release:
        return config
    learner = "generator" if config.generator else "agent"
    return dataclasses.replace(
        config, **{learner: with_defaults(getattr(config, learner), defaults)}
    )
