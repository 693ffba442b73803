"""Provides the clone that a run fine-tunes: by training it first, or from another run's export."""

import functools
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tf_agents.agents.tf_agent import TFAgent
from tqdm import tqdm

from tfgail.adapters import gin_registry
from tfgail.agents.stock import traits_of
from tfgail.assembly.agent_factory import make_agent, takes_only_discrete_actions
from tfgail.config.settings import Settings
from tfgail.core.errors import UserError, notice
from tfgail.core.run_state import RunState
from tfgail.data.cleaning.stage import with_angles
from tfgail.envs.task import Task
from tfgail.evaluation.episodes import play_task
from tfgail.export.exported_tf_policy import ExportedTFPolicy
from tfgail.export.served import ServedPolicy
from tfgail.feeds.feed import FeedContext, check_suits
from tfgail.feeds.offline import DemonstrationFeed
from tfgail.policies.py_policies import as_py_policy
from tfgail.runtime import files
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.training.checkpoints import Checkpoints, unfinished_start
from tfgail.training.components import Start
from tfgail.training.loop import Hook, run_loop
from tfgail.training.run_folder import RunFolder
from tfgail.training.time_budget import CloningBudget

_EPISODES = 8
# The clone takes the place of a generator's own cloning.
_NO_CLONING = {"bc_steps": 0, "bc_weight": 0.0, "infer_actions": False}
# Only flow heads, transformers and fine-tuned policies have variables of these names.
_MARKS = ("noise_table", "age_bias", "residual_strength")


class FineTuning:
    """Wraps a run's reinforcement learner around a clone, and starts it.

    Args:
        export: The SavedModel of the clone, or None to train one.
        minutes: The run's budget of time, or None.
    """

    def __init__(self, export: ServedPolicy | None, minutes: float | None = None) -> None:
        self._export, self._minutes = export, minutes
        self.played_episodes = 0 if export is None else _EPISODES

    def make(self, clone: Any, factory: Callable[..., Any], offered: Mapping[str, Any]) -> TFAgent:
        """Returns a `FineTuningAgent` whose generator `factory` makes."""

        def generator(time_step_spec: Any, action_spec: Any) -> TFAgent:
            specs = {"time_step_spec": time_step_spec, "action_spec": action_spec}
            return make_agent(factory, specs | _NO_CLONING)

        if self._export is None:
            given = {key: x for key, x in offered.items() if key != "total_steps"}
            self._cloner = make_agent(clone, given)
            check_suits(self._cloner, "offline")
            self._clone = self._cloner.policy
        else:
            self._clone = ExportedTFPolicy(self._export)
        arguments = {"clone": self._clone, "generator": generator, "demonstrations": None}
        wrapper = gin_registry.configurable("tfgail.FineTuningAgent")
        return make_agent(wrapper, {**offered, **arguments})

    def start(self, agent: TFAgent, task: Task, folder: RunFolder, seed: int) -> Start:
        """Returns the start that trains the clone or copies its export, and initialises `agent`."""
        run = functools.partial(self._start, agent, task, folder, seed)
        return Start(run, learns=self._export is None)

    def _start(
        self, agent: TFAgent, task: Task, folder: RunFolder, seed: int, checkpoints: Checkpoints
    ) -> None:
        if self._export is None:
            assert task.demonstrations is not None
            self._train_clone(task, folder.root, seed, checkpoints)
            episodes = task.demonstrations
        else:
            if self._export.path != folder.clone:
                with files.replacing_folder(folder.clone) as draft:
                    shutil.copytree(self._export.path, draft, dirs_exist_ok=True)
            notice(
                f"{self._export.path} stays frozen, and a residual on its actions is learned. "
                "tfgail.train.fine_tune = False would clone its actions into this agent's network."
            )
            episodes = play_task(task, as_py_policy(self._clone, seed), _EPISODES, seed)
        on_clone = traits_of(agent).on_clone
        assert on_clone is not None
        on_clone(with_angles(episodes))
        agent.initialize()

    def _train_clone(self, task: Task, scratch: Path, seed: int, checkpoints: Checkpoints) -> None:
        agent, clock, run_state = self._cloner, Clock(), checkpoints.state
        steps, state = traits_of(agent).default_steps, RunState(steps=run_state.start_steps or 0)
        if not checkpoints.include_in_start(agent):
            agent.initialize()
        arguments = agent, task.make_environment, task.demonstrations, True, seed, clock
        context = FeedContext(*arguments, steps=state.steps, scratch=scratch)
        bar = tqdm(
            desc="Cloning",
            total=steps,
            initial=state.steps,
            unit=" steps",
            unit_scale=True,
            disable=None,
        )

        budget = CloningBudget(self._minutes, steps, lambda: checkpoints.wall_seconds)

        def count(_: Any) -> None:
            run_state.start_steps = state.steps
            if budget(state.steps) != bar.total:
                bar.total = budget.steps
                traits_of(agent).set_total_steps(budget.steps)
            bar.update(state.steps - bar.n)

        with bar, DemonstrationFeed().open(context) as batches:
            try:
                hooks: list[Hook] = [count, checkpoints]
                run_loop(
                    agent.train, batches, hooks, state, lambda: budget.steps, clock, online=False
                )
            finally:  # An interrupt is raised after an update, and before its hooks.
                run_state.start_steps = state.steps
        with uninterrupted():
            checkpoints.save()


def fine_tuning_of(settings: Settings, task: Task, folder: RunFolder) -> FineTuning | None:
    """Returns how the run fine-tunes a clone, or None if it does not."""
    assert settings.algorithm.feed is not None
    learns_online = settings.algorithm.feed().data != "offline"
    if not learns_online and (settings.start.clone or settings.start.fine_tune):
        raise UserError("clone and fine_tune need an adversarial or a reinforcement preset.")
    is_resumed = folder.stored is not None and not unfinished_start(folder.checkpoints)
    if is_resumed and folder.clone.exists():
        source: Any = folder.clone
    elif settings.start.init_from is None or (is_resumed and settings.start.clone):
        if settings.start.fine_tune and not settings.start.clone:
            raise UserError("fine_tune needs a policy to start from: give --init_from.")
        return FineTuning(None, settings.length.minutes) if settings.start.clone else None
    elif is_resumed or not learns_online or settings.start.fine_tune is False:
        return None
    else:
        source = settings.start.init_from
    export = ServedPolicy(source)
    export.check_fits(task.observation_spec, task.action_spec)
    is_wanted = is_resumed or settings.start.fine_tune or settings.start.clone
    if is_wanted or (_is_beyond_an_mlp(export) and not takes_only_discrete_actions(settings)):
        return FineTuning(export)
    return None


def _is_beyond_an_mlp(export: ServedPolicy) -> bool:
    """Returns whether a generator's own network would lose much of what the policy can do."""
    has_mark = any(mark in variable.name for variable in export.variables for mark in _MARKS)
    return has_mark or bool(export.card.get("queue"))
