"""Starts an agent from another run's policy."""

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.cloning import Cloning, CloningConfig
from tfgail.agents.random_stream import RandomStream
from tfgail.agents.stock import traits_of
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves
from tfgail.core.errors import UserError, notice
from tfgail.envs.task import Task
from tfgail.evaluation.episodes import play_task
from tfgail.evaluation.replay import leading_steps, relabel
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.policies.py_policies import as_py_policy
from tfgail.policies.served import ServedPolicy
from tfgail.storage import names

_EPISODES, _MAX_STEPS = 32, 1000
_DISTILLATION_STEPS = 5000
# Exploration belongs to the new run, so these variables are not copied.
_EXPLORATION = ("log_std", "epsilon")


class WarmStart:
    """Initialises `agent` from an exported policy when called.

    The policy's weights are copied if they have the agent's names and shapes, and the agent then
    takes the same actions. Otherwise its actions are cloned. They are taken in the environment or,
    without one, on the demonstrations' observations.

    Args:
        path: A run folder or a SavedModel, which the constructor checks against the task.
        agent: The agent to initialise.
        task: The environment or the demonstrations.
        seed: The first episode's seed.
    """

    def __init__(self, path: str, agent: TFAgent, task: Task, seed: int) -> None:
        self._source = ServedPolicy(path)
        self._source.check_fits(task.observation_spec, task.action_spec)
        self._agent, self._task, self._seed = agent, task, seed

    def __call__(self) -> None:
        traits, episodes = traits_of(self._agent), self._episodes()
        if not self._copy(episodes):
            if traits.actor is None:
                raise UserError(
                    f"{self._source.path} is another kind of network, and this agent has no policy "
                    "network that tfgail can clone into. Use the settings of that run's network."
                )
            config = CloningConfig(episodes, _DISTILLATION_STEPS)
            spec = self._task.tensor_specs[0].observation
            Cloning(traits.actor(), spec, config, RandomStream()).pretrain()
            notice(
                f"{self._source.path} is another kind of network, so its actions in "
                f"{len(episodes)} episodes were cloned instead of its weights copied."
            )
        traits.on_warm_start()
        self._agent.initialize()

    def _episodes(self) -> Demonstrations:
        task, policy = self._task, FunctionPolicy(self._source)
        if task.env_id is None:
            assert task.demonstrations is not None
            return relabel(policy, leading_steps(task.demonstrations, _EPISODES, _MAX_STEPS))
        return play_task(task, policy, _EPISODES, self._seed)

    def _copy(self, episodes: Demonstrations) -> bool:
        """Copies the weights if that reproduces the episodes' actions, and returns whether so."""
        own = _without_exploration(names.policy_variables(self._agent))
        stored = self._source.variables
        if (keys := self._source.card.get("variables")) is None:  # Release 0.1.0 gave no names.
            keys = [name for name in names.names_in_positional_order(self._agent) if name in own]
            stored = [x for x in stored if not x.name.startswith(_EXPLORATION)]
        theirs = _without_exploration(dict(zip(keys, stored, strict=False)))
        if len(keys) != len(stored) or _shapes(own) != _shapes(theirs):
            return False
        before = names.values_of(own)
        names.assign_by_name(own, names.values_of(theirs))
        found = relabel(as_py_policy(self._agent.policy, self._seed), episodes)
        if np.isclose(_actions(found), _actions(episodes), 1e-3, 1e-3).mean() > 0.99:
            return True
        names.assign_by_name(own, before)
        return False


def _without_exploration(variables: dict[str, tf.Variable]) -> dict[str, tf.Variable]:
    return {
        name: x for name, x in variables.items() if name and not x.name.startswith(_EXPLORATION)
    }


def _shapes(variables: dict[str, tf.Variable]) -> dict[str, tf.TensorShape]:
    return {name: variable.shape for name, variable in variables.items()}


def _actions(episodes: Demonstrations) -> np.ndarray:
    return np.concatenate(leaves([episode.actions for episode in episodes.episodes]), None)
