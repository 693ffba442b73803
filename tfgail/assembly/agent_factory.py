"""Calls the agent's class or function, with the specs, the action mask and its networks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.networks.network import Network

from tfgail.adapters import gin_registry
from tfgail.agents import common
from tfgail.agents.rl.dqn import DQNAgent
from tfgail.config.settings import Settings
from tfgail.core.errors import UserError, notice
from tfgail.core.factories import parameters_of
from tfgail.core.masks import MaskSplitter
from tfgail.envs.task import Task
from tfgail.networks.encoders.network import network_maker
from tfgail.networks.masked_network import MaskedNetwork
from tfgail.networks.preprocessor import Preprocessor

_SPLITTER = "observation_and_action_constraint_splitter"
_ACTORS = ("actor_net", "actor_network", "cloning_network")


def task_arguments(task: Task) -> dict[str, Any]:
    """Returns the arguments that describe the task to an agent."""
    arguments = dict(zip(("time_step_spec", "action_spec"), task.tensor_specs, strict=True))
    arguments["features"] = task.features
    return arguments | ({_SPLITTER: MaskSplitter(task.action_mask)} if task.action_mask else {})


def make_agent(factory: Callable[..., Any], offered: Mapping[str, Any]) -> TFAgent:
    """Calls `factory` with those of the offered arguments that it names."""
    named, bound = parameters_of(factory), bound_arguments(factory)
    arguments = {name: value for name, value in offered.items() if name in named}
    if bound.get(_SPLITTER):  # The user's own decides what their networks see.
        arguments.pop(_SPLITTER, None)
    unmasked = _SPLITTER in offered and _SPLITTER not in named and "generator" not in arguments
    if _is_stock(factory):
        arguments |= _stock_arguments(named, bound, offered)
        unmasked &= not any(isinstance(arguments.get(name), MaskedNetwork) for name in _ACTORS)
    if unmasked:
        raise UserError(
            f"{getattr(factory, '__name__', 'The agent')} cannot respect --action_mask. Give it an "
            f"argument named {_SPLITTER} or, for one of TF-Agents' agents, bind its actor "
            "network as a class, without ()."
        )
    agent = factory(**arguments)
    if not isinstance(agent, TFAgent):
        raise UserError(f"The agent and the generator must be TFAgents, and {agent!r} is not.")
    return agent


def takes_only_discrete_actions(settings: Settings) -> bool:
    """Returns whether the run's reinforcement learner is a DQN, of tfgail's or of TF-Agents'."""
    return is_kind_of(settings.algorithm.learner, DQNAgent, DqnAgent)


def is_kind_of(factory: Any, *classes: type) -> bool:
    """Returns whether it is one of the classes or a subclass, with or without bound arguments."""
    return any(x in classes for x in getattr(getattr(factory, "func", factory), "__mro__", ()))


def takes_a_mask(settings: Settings) -> bool:
    """Returns whether the agent that acts can be given a splitter, and has none of its own."""
    factory = settings.algorithm.learner
    bound = bound_arguments(factory)
    if bound.get(_SPLITTER):
        return False
    makes_actor = any(_is_factory(bound.get(name)) for name in _ACTORS)
    return _SPLITTER in parameters_of(factory) or (_is_stock(factory) and makes_actor)


def is_tfgails(factory: Any) -> bool:
    """Returns whether it is one of tfgail's own classes, and not a subclass or a function."""
    return getattr(getattr(factory, "func", factory), "__module__", "").startswith("tfgail.")


def bound_arguments(factory: Any) -> dict[str, Any]:
    """Returns the arguments that gin or a `functools.partial` gives to `factory`."""
    if isinstance(factory, functools.partial):
        return bound_arguments(factory.func) | factory.keywords
    return gin_registry.bound_arguments(factory)


def _is_stock(factory: Any) -> bool:
    """Returns whether it is one of TF-Agents' own agent classes, or a subclass of one."""
    bases = getattr(getattr(factory, "func", factory), "__mro__", ())
    return any(x.__module__.startswith("tf_agents.agents.") and x is not TFAgent for x in bases)


def _is_factory(network: Any) -> bool:
    return callable(network) and not isinstance(network, tf.Module)


def _stock_arguments(
    named: Mapping[str, Any], bound: Mapping[str, Any], offered: Mapping[str, Any]
) -> dict[str, Any]:
    """Makes the networks that are bound as classes, since TF-Agents' agents take instances."""
    whole, action_spec = offered["time_step_spec"].observation, offered["action_spec"]
    splitter = bound.get(_SPLITTER) or offered.get(_SPLITTER)
    seen = Preprocessor(whole, splitter=splitter).spec.observation if callable(splitter) else whole
    masks_itself = _SPLITTER in named
    made: dict[str, Any] = {}
    for name, given in bound.items():
        if _is_factory(given) and ("_network" in name or name.endswith("_net")):
            input_spec = (seen, action_spec) if "critic" in name else seen
            network: Network = network_maker(name, given, input_spec, action_spec)()
            if splitter and not masks_itself:
                network = MaskedNetwork(network, whole, splitter, name in _ACTORS)
            made[name] = network
    if splitter and not masks_itself and "normalize_observations" in named:
        made["normalize_observations"] = False
        if bound.get("normalize_observations", True):
            notice("normalize_observations is turned off, since it would change the action mask.")
    # TF-Agents' default is the global step, which two runs in one process would share.
    if "train_step_counter" in named and "train_step_counter" not in bound:
        made["train_step_counter"] = common.step_counter(None)
    return made
