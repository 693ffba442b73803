"""The adapter to agents that declare no traits, and to the private names of TF-Agents' own."""

from typing import Any

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, transitions_of
from tfgail.core.features import TaskFeatures
from tfgail.core.traits import Traits
from tfgail.networks.actor import Actor
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import ActorBuilder
from tfgail.networks.heads.base import Head
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Preprocessor

# What each of TF-Agents' agents learns from, and the attribute that holds its policy's network.
_STOCK = {
    agents.CategoricalDqnAgent: ("replay", None),
    agents.PPOAgent: ("on_policy", "_actor_net"),
    agents.ReinforceAgent: ("on_policy", "_actor_network"),
    agents.DqnAgent: ("replay", "_q_network"),
    agents.DdpgAgent: ("replay", "_actor_network"),
    agents.Td3Agent: ("replay", "_actor_network"),
    agents.SacAgent: ("replay", "_actor_network"),
    agents.BehavioralCloningAgent: ("offline", None),
}
# The standard deviation of the cloning loss, for a network that gives the action itself.
_CLONING_STD = 0.1


def traits_of(agent: TFAgent) -> Traits:
    """Returns the traits that `agent` declares, or else those that can be found out."""
    if isinstance(declared := getattr(agent, "traits", None), Traits):
        return declared
    data, network = next((x for kind, x in _STOCK.items() if isinstance(agent, kind)), (None, None))
    return Traits(
        data=data,
        learns_from_reward=None if data is None else data != "offline",
        discount_factor=float(getattr(agent, "_discount_factor", getattr(agent, "_gamma", 0.99))),
        lookahead=getattr(agent, "lookahead", 0),
        validation_metrics=action_error_of,
        validation_score=usual_score(agent.action_spec),
        actor=(lambda: _actor(agent, getattr(agent, network))) if network else None,
    )


def ppo_estimator_of(agent: agents.PPOAgent) -> tuple[float | None, bool]:
    """Returns its GAE's lambda, or None without GAE, and whether its returns are TD(lambda)'s."""
    return agent._lambda if agent._use_gae else None, agent._use_td_lambda_return


def action_error_of(loss_info: LossInfo) -> dict[str, Any]:
    """Returns those of `action_error` and `energy_score` that a supervised agent's loss reports."""
    fields = {"error": "action_error", "energy_score": "energy_score"}
    found = {name: getattr(loss_info.extra, field, ()) for name, field in fields.items()}
    return {name: value for name, value in found.items() if tf.is_tensor(value)}


def usual_score(action_spec: Any, head: Head | None = None) -> str:
    """Continuous actions go by their error, and discrete ones by the loss, which has fewer ties.

    The likelihood of a continuous action depends on a standard deviation that is never acted on.
    A generative head goes by its energy score, since the error rewards averaging the modes.
    """
    if head is not None and head.is_generative:
        return "energy_score"
    return "error" if any(map(specs.is_continuous, tf.nest.flatten(action_spec))) else "loss"


class _StockPreprocessor(Preprocessor):
    """Applies, and fits, the observation normaliser of TF-Agents' PPO."""

    def __init__(self, features: Any, splitter: Any, normalizer: Any) -> None:
        super().__init__(features, normalizer and normalizer.normalize, splitter, standardize=False)
        self._update = normalizer and normalizer.update

    def fit(self, demonstrations: Demonstrations) -> None:
        if self._update:
            self._update(
                tf.nest.map_structure(tf.constant, transitions_of(demonstrations).observation)
            )


def _actor(agent: TFAgent, network: Any) -> Actor:
    features = TaskFeatures.of(agent.time_step_spec.observation, agent.action_spec)
    preprocessor = _StockPreprocessor(
        features.observation,
        # A greedy policy does not pass on the splitter of the policy that it wraps.
        agent.policy.observation_and_action_constraint_splitter
        or agent.collect_policy.observation_and_action_constraint_splitter,
        getattr(agent, "_observation_normalizer", None),
    )
    head = Part("normal", initial_std=_CLONING_STD, learn_std=False)
    config = ActorConfig(features, head, network=network, network_name="The network")
    return ActorBuilder(config, preprocessor).actor()
