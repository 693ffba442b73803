"""Gin names. `import tfgail.config` registers them, also from inside a gin file."""

import gin
import gin.tf.external_configurables  # Names TensorFlow's optimisers.

import tfgail
from tfgail.adapters import gin_registry
from tfgail.config import settings
from tfgail.feeds.dagger import DAggerFeed
from tfgail.feeds.offline import DemonstrationFeed
from tfgail.feeds.replay import ReplayFeed
from tfgail.feeds.rollout import EpisodeFeed, RolloutFeed
from tfgail.networks.encoders.convolutional import PatchEncoder

__all__: list[str] = []

for _configurable in (
    *(getattr(tfgail, name) for name in dir(tfgail) if name.endswith("Agent")),
    tfgail.ConvolutionalEncoder,
    tfgail.FlowHead,
    tfgail.RoboticsTransformer,
    tfgail.SequencePolicy,
    tfgail.TaskReward,
    tfgail.load_demonstrations,
    tfgail.load_environment,
    PatchEncoder,
    DAggerFeed,
    DemonstrationFeed,
    EpisodeFeed,
    ReplayFeed,
    RolloutFeed,
    settings.train,
):
    gin.external_configurable(_configurable, module="tfgail")
gin_registry.yield_short_names()
