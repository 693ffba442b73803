"""Builds a run's agents: from their stored descriptions where it has them, or else anew."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.policies.tf_policy import TFPolicy

from tfgail.adapters import gin_internals, gin_registry
from tfgail.agents.stock import traits_of
from tfgail.assembly.agent_factory import make_agent, task_arguments
from tfgail.config.settings import AlgorithmSettings
from tfgail.core.demonstrations import Demonstrations
from tfgail.envs.task import Task
from tfgail.export.actor_description import actor_config_of
from tfgail.feeds.feed import check_suits
from tfgail.networks.actor_config import ActorConfig

# A frozen policy takes the place of a generator's own cloning, and a collector trains nothing.
_NO_CLONING = {"bc_steps": 0, "bc_weight": 0.0, "infer_actions": False}


class Agents:
    """The agent that a run trains, and those inside it.

    Args:
        algorithm: The classes to build.
        task: Gives the specs, the features and the action mask.
        demonstrations: The training data, or None.
        described: The stored description of each actor, as in `descriptions`. An agent that has
            one takes nothing about its network from the settings or the data.
        frozen: A policy under a residual, or the class of the agent that clones one, or None.
        total_steps: The length of an offline run, or None if the agent decides it or is online.
        acts_only: Whether only the agent that acts is needed, as in a collector.

    Attributes:
        agent: The agent that the loop trains.
        generator: The agent that acts: `agent` itself, unless that wraps a generator.
        cloner: The agent that trains the frozen policy, or None.
        descriptions: The JSON of each actor that tfgail can describe: "learner" and "clone".
        initial_variables: The variables whose first value a setting gives, by its short name.
    """

    def __init__(
        self,
        algorithm: AlgorithmSettings,
        task: Task,
        demonstrations: Demonstrations | None,
        described: Mapping[str, Any],
        *,
        frozen: Any = None,
        total_steps: int | None = None,
        acts_only: bool = False,
    ) -> None:
        self._described = described
        self.cloner: TFAgent | None = None
        self.descriptions: dict[str, Any] = {}
        self.initial_variables: dict[str, list[tf.Variable]] = {}
        offered = task_arguments(task) | {"demonstrations": demonstrations}
        length: dict[str, Any] = {"total_steps": total_steps} if total_steps else {}
        length = {"total_steps": None} if algorithm.make_feed().online else length
        if frozen is None:
            more = length | (_NO_CLONING if acts_only else {})
            learner = self._make(algorithm.learner, offered | more, "learner")
        else:
            learner = self._with_residual(frozen, algorithm.learner, offered)
        self.agent = learner
        if algorithm.generator and algorithm.agent and not acts_only:
            self.agent = self._make(algorithm.agent, offered | length | {"generator": learner})
        self.generator: TFAgent = traits_of(self.agent).generator or learner

    def _with_residual(
        self, frozen: Any, factory: Callable[..., Any], offered: dict[str, Any]
    ) -> TFAgent:
        def generator(time_step_spec: Any, action_spec: Any) -> TFAgent:
            specs = {"time_step_spec": time_step_spec, "action_spec": action_spec}
            return self._make(factory, specs | _NO_CLONING, "learner")

        if not isinstance(frozen, TFPolicy):
            self.cloner = self._make(frozen, offered, "clone")
            check_suits(self.cloner, "offline")
            frozen = self.cloner.policy
        arguments = {"clone": frozen, "generator": generator, "demonstrations": None}
        return self._make(gin_registry.configurable("tfgail.FineTuningAgent"), offered | arguments)

    def _make(
        self, factory: Callable[..., Any], offered: dict[str, Any], role: str | None = None
    ) -> TFAgent:
        if role and (stored := self._described.get(role)):
            offered = offered | {"actor_config": ActorConfig.from_json(stored)}
        agent = make_agent(factory, offered)
        if role and (config := actor_config_of(agent.policy)):
            self.descriptions[role] = config.to_json()
        if key := gin_registry.key_of(factory):
            traits = traits_of(agent)
            # A resumed run then binds what the agent took from the data.
            sized = {name: x for name, x in traits.sized.items() if name not in offered}
            gin_internals.record_use(key, sized)
            for argument, variables in traits.initial_variables.items():
                self.initial_variables[gin_internals.short_name(key, argument)] = list(variables)
        return agent
