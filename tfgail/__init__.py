"""Imitation learning for TF-Agents.

The names in `__all__` are the public interface; every submodule but `tfgail.config` is
private. They load on first use, so that `tfgail --help` does not wait for TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfgail.agents.a2c import A2CAgent
    from tfgail.agents.airl import AIRLAgent
    from tfgail.agents.bc import BCAgent
    from tfgail.agents.ddpg import DDPGAgent
    from tfgail.agents.dqn import DQNAgent
    from tfgail.agents.fine_tuning import FineTuningAgent
    from tfgail.agents.flow import FlowAgent
    from tfgail.agents.gail import GAILAgent
    from tfgail.agents.ppo import PPOAgent
    from tfgail.agents.reinforce import ReinforceAgent
    from tfgail.agents.reward_wrapper import LearnedRewardWrapper
    from tfgail.agents.sac import SACAgent
    from tfgail.agents.sequence import SequenceAgent
    from tfgail.api import load_run, train
    from tfgail.core.demonstrations import Demonstrations
    from tfgail.core.episode import Episode
    from tfgail.core.errors import UserError
    from tfgail.core.traits import Traits
    from tfgail.data.load import load_demonstrations
    from tfgail.envs.load import load_environment
    from tfgail.export.saved_model import export_policy
    from tfgail.networks.encoders.base import Encoder
    from tfgail.networks.encoders.convolutional import ConvolutionalEncoder
    from tfgail.networks.heads.base import Head
    from tfgail.networks.heads.flow import FlowHead
    from tfgail.networks.sentences import SentenceEncoder
    from tfgail.networks.transformer.network import RoboticsTransformer
    from tfgail.policies.sequence_policy import SequencePolicy

__all__ = [
    "A2CAgent",
    "AIRLAgent",
    "BCAgent",
    "ConvolutionalEncoder",
    "DDPGAgent",
    "DQNAgent",
    "Demonstrations",
    "Encoder",
    "Episode",
    "FineTuningAgent",
    "FlowAgent",
    "FlowHead",
    "GAILAgent",
    "Head",
    "LearnedRewardWrapper",
    "PPOAgent",
    "ReinforceAgent",
    "RoboticsTransformer",
    "SACAgent",
    "SentenceEncoder",
    "SequenceAgent",
    "SequencePolicy",
    "Traits",
    "UserError",
    "export_policy",
    "load_demonstrations",
    "load_environment",
    "load_run",
    "train",
]

_HOMES = {
    "A2CAgent": "agents.a2c",
    "AIRLAgent": "agents.airl",
    "DDPGAgent": "agents.ddpg",
    "DQNAgent": "agents.dqn",
    "LearnedRewardWrapper": "agents.reward_wrapper",
    "ReinforceAgent": "agents.reinforce",
    "SACAgent": "agents.sac",
    "BCAgent": "agents.bc",
    "Demonstrations": "core.demonstrations",
    "Episode": "core.episode",
    "Encoder": "networks.encoders.base",
    "ConvolutionalEncoder": "networks.encoders.convolutional",
    "Head": "networks.heads.base",
    "Traits": "core.traits",
    "FineTuningAgent": "agents.fine_tuning",
    "FlowAgent": "agents.flow",
    "FlowHead": "networks.heads.flow",
    "GAILAgent": "agents.gail",
    "PPOAgent": "agents.ppo",
    "RoboticsTransformer": "networks.transformer.network",
    "SentenceEncoder": "networks.sentences",
    "SequenceAgent": "agents.sequence",
    "SequencePolicy": "policies.sequence_policy",
    "UserError": "core.errors",
    "export_policy": "export.saved_model",
    "load_demonstrations": "data.load",
    "load_environment": "envs.load",
    "load_run": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfgail' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfgail.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
