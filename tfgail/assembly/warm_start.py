"""Starts an agent from another run's policy."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.specs import BoundedArraySpec

from tfgail.agents.cloning import Cloning, CloningConfig
from tfgail.agents.gradient_updater import trainable_variables
from tfgail.agents.random_stream import RandomStream
from tfgail.agents.stock import traits_of
from tfgail.assembly.distillation import distil
from tfgail.assembly.exported_weights import (
    EXPLORATION,
    acts_like,
    exported_vocabulary,
    exported_weights,
    text_embeddings,
)
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, notice
from tfgail.envs.task import Task
from tfgail.evaluation.episodes import play_task
from tfgail.evaluation.replay import leading_steps, relabel
from tfgail.export.exported_py_policy import exported_specs
from tfgail.export.served import ServedPolicy
from tfgail.networks.actor import Actor
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.runtime import files
from tfgail.storage import names
from tfgail.storage.stored_run import StoredRun
from tfgail.training.components import Start
from tfgail.training.resumption import clips

# The episodes that the policy plays, where there is an environment.
EPISODES = 32
_MAX_RECORDED_EPISODES, _MAX_RECORDED_STEPS = 400, 20_000
_CLONING_STEPS = 5000


class WarmStart:
    """Initialises an agent from an exported policy, so that it starts by taking the same actions.

    The weights are copied where that is enough. Otherwise the agent is fitted to the policy's
    actions, which are taken in the environment or, without one, on the demonstrations.

    Args:
        path: A run folder or a SavedModel, which the constructor checks against the task.
        task: The environment or the demonstrations.
        seed: The first episode's seed.

    Attributes:
        task: The task to build the agent for. Specs that were inferred from the demonstrations are
            widened to the policy's, so that it loses no class and no part of its range.
    """

    def __init__(self, path: str, task: Task, seed: int) -> None:
        self._source, self._seed = ServedPolicy(path), seed
        _check_action_names(self._source, task.demonstrations)
        if task.env_id is None and "task" in self._source.card:
            observation_spec, action_spec, _ = exported_specs(self._source.path)
            task = dataclasses.replace(
                task,
                observation_spec=_widened(task.observation_spec, observation_spec),
                action_spec=_widened(task.action_spec, action_spec),
            )
        self._source.check_fits(task.observation_spec, task.action_spec)
        self.task = task

    def start(self, agent: TFAgent, training_data: Demonstrations | None, copy: Path) -> Start:
        """Returns the start of `agent`. Offline, it is fitted on `training_data` alone.

        The export is copied to `copy`, so that the run resumes whatever becomes of the original.
        """

        def run(_: Any) -> None:
            if self._source.path != copy:
                with files.replacing_folder(copy) as draft:
                    shutil.copytree(self._source.path, draft, dirs_exist_ok=True)
            self._initialize(agent, training_data)

        return Start(run, learns=False)

    def _initialize(self, agent: TFAgent, training_data: Demonstrations | None) -> None:
        traits, episodes = traits_of(agent), self._episodes(training_data)
        own = {
            name: variable
            for name, variable in names.policy_variables(agent).items()
            if not variable.name.startswith(EXPLORATION)  # Exploration belongs to the new run.
        }
        initial, actor = names.values_of(own), traits.actor() if traits.actor else None
        copied = self._copy(agent, own)
        keeps_statistics = not (actor and traits.data == "offline" and clips(actor, episodes))
        if (
            len(copied) < len(own)
            or not keeps_statistics
            or not acts_like(agent, self._source, episodes)
        ):
            if actor is None:
                raise UserError(
                    f"{self._source.path} is another kind of network, and this agent has no policy "
                    "network that tfgail can clone into. Use the settings of that run's network."
                )
            has_weights = any(own[name].trainable for name in copied)
            if has_weights and traits.data == "offline":
                self._adapt(actor, own, initial, copied, episodes, keeps_statistics)
            else:
                names.assign_by_name(own, initial)
                self._clone(actor, episodes, is_offline=traits.data == "offline")
        traits.on_warm_start()
        agent.initialize()
        stored = StoredRun.read(self._source.path.parent)
        if traits.data == "offline" and stored and stored.split:
            notice(
                "That run held out other episodes than this one does, so the held-out error counts "
                "episodes that its policy was trained on. Use tfgail eval --demos on new logs."
            )

    def _episodes(self, training_data: Demonstrations | None) -> Demonstrations:
        task, policy = self.task, FunctionPolicy(self._source)
        if task.env_id is not None:
            return play_task(task, policy, EPISODES, self._seed)
        assert training_data is not None
        spread = training_data.episodes[:: len(training_data) // _MAX_RECORDED_EPISODES + 1]
        steps = _MAX_RECORDED_STEPS // max(len(spread), 4)
        return relabel(policy, leading_steps(Demonstrations(spread), len(spread), steps))

    def _copy(self, agent: TFAgent, own: dict[str, tf.Variable]) -> set[str]:
        """Copies each weight that has the same name and shape, and returns those names."""
        weights = exported_weights(self._source, agent)
        name_of = {id(variable): name for name, variable in own.items()}
        for layer in text_embeddings(agent):
            if (name := name_of.get(id(layer.embeddings))) in weights:
                weights[name] = self._by_word(weights[name], layer.words)
        copied = {
            name for name in own if name in weights and own[name].shape == weights[name].shape
        }
        names.assign_by_name(*({name: each[name] for name in copied} for each in (own, weights)))
        return copied

    def _by_word(self, embeddings: np.ndarray, words: tuple[str, ...]) -> np.ndarray:
        """Reorders the rows for another vocabulary. A new word starts as an unknown one did."""
        known = exported_vocabulary(self._source, len(embeddings)) or [""]
        added, lost = set(words) - set(known), set(known) - set(words)
        if added or lost:
            notice(
                f"The vocabulary gains {len(added):,} words and loses {len(lost):,}, which these "
                "demonstrations lack. The other words keep their embeddings."
            )
        rows = {word: row for row, word in enumerate(known)}
        return embeddings[[rows.get(word, 0) for word in words]]

    def _adapt(
        self,
        actor: Actor,
        own: dict[str, tf.Variable],
        initial: names.Weights,
        copied: set[str],
        episodes: Demonstrations,
        keeps_statistics: bool,
    ) -> None:
        """Fits the output layers, and any that were not copied; all if the inputs have changed."""
        modules = (x for x in (actor.projection, actor.head) if isinstance(x, tf.Module))
        outputs = {id(variable) for module in modules for variable in module.trainable_variables}
        fitted = [
            variable
            for name, variable in own.items()
            if id(variable) in outputs or name not in copied or not keeps_statistics
        ]
        if not keeps_statistics:
            statistics = set(map(id, actor.preprocessor.variables))
            for name in (name for name, variable in own.items() if id(variable) in statistics):
                own[name].assign(initial[name])
        distil(actor, _trainable(actor, fitted), episodes, self._seed)
        notice(
            f"The weights of {self._source.path} were copied where they fit. The network, or the "
            f"range of the data, differs, so it was then fitted to that policy's actions in "
            f"{len(episodes)} episodes."
        )

    def _clone(self, actor: Actor, episodes: Demonstrations, *, is_offline: bool) -> None:
        if is_offline or actor.lookahead:
            normalizer = actor.preprocessor.normalizer
            if normalizer is not None and not normalizer.count.numpy():
                actor.preprocessor.fit(episodes)
            distil(actor, _trainable(actor, actor.variables), episodes, self._seed)
        else:
            config = CloningConfig(episodes, _CLONING_STEPS)
            Cloning(actor, self.task.tensor_specs[0].observation, config, RandomStream()).pretrain()
        notice(
            f"{self._source.path} is another kind of network, so its actions in "
            f"{len(episodes)} episodes were cloned instead of its weights copied."
        )


def _trainable(actor: Actor, variables: Any) -> list[tf.Variable]:
    wanted = {id(x) for x in variables if not x.name.startswith(EXPLORATION)}
    return [x for x in trainable_variables(actor) if id(x) in wanted]


def _widened(spec: Any, other: Any) -> Any:
    """Returns `spec` with bounds that also cover those of the matching arrays of `other`."""
    others = dict(tree.flatten_with_path(other))

    def widen(path: tuple[Any, ...], leaf: Any) -> Any:
        match: Any = others.get(path)
        if not all(isinstance(x, BoundedArraySpec) for x in (leaf, match)):
            return leaf
        if leaf.shape != match.shape or leaf.dtype.kind != match.dtype.kind:
            return leaf
        low, high = np.minimum(leaf.minimum, match.minimum), np.maximum(leaf.maximum, match.maximum)
        return leaf.replace(minimum=low, maximum=high)

    return tree.map_structure_with_path(widen, spec)


def _check_action_names(source: ServedPolicy, demonstrations: Demonstrations | None) -> None:
    """Refuses demonstrations that give one of the policy's words another index."""
    named = source.card.get("action_names"), demonstrations and demonstrations.action_names
    theirs, ours = (x if isinstance(x, dict) else {"": x} for x in named)
    for key in theirs.keys() & ours.keys():
        old, new = list(theirs[key] or ()), list(ours[key] or ())
        if old and new and old != new[: len(old)]:
            words = ",".join(dict.fromkeys([*old, *new]))
            raise UserError(
                f"{source.path} numbers its actions {old}, and these demonstrations {new}. Keep "
                f"its order with --action_names {words}."
            )
