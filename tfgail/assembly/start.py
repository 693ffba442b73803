"""How a run gets its first policy. docs/configuration.md has the table that this follows."""

import functools
import shutil
from typing import Any

from tfgail.adapters import gin_registry
from tfgail.agents.rl.self_imitation import can_self_imitate
from tfgail.agents.stock import traits_of
from tfgail.assembly.agent_factory import takes_only_discrete_actions
from tfgail.assembly.agents import Agents
from tfgail.assembly.clone import has_bc_start, prepare_bc_start, train_clone
from tfgail.assembly.inheritance import recorded_signal, source_copy
from tfgail.assembly.source import Source
from tfgail.assembly.success import Trial, learns_from_success
from tfgail.assembly.transfer import take_over
from tfgail.config.settings import SeedStream, Settings, StartSettings
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, notice
from tfgail.data.cleaning.stage import with_angles
from tfgail.envs.task import Task
from tfgail.evaluation.episodes import play_task
from tfgail.evaluation.replay import leading_steps, relabel
from tfgail.feeds.attempts import AttemptFeed
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.runtime import files
from tfgail.storage.stored_run import StoredRun
from tfgail.training.checkpoints import Checkpoints, unfinished_start
from tfgail.training.components import Start
from tfgail.training.run_folder import RunFolder

# The episodes that the source plays: to be fitted to, or only to give the scale of a residual.
_EPISODES, _EPISODES_IF_FROZEN = 32, 8
_MAX_RECORDED_EPISODES, _MAX_RECORDED_STEPS = 400, 20_000
# Self-imitation takes as many steps as this many episodes of the clone would, within these limits.
_ATTEMPTS, _MIN_STEPS, _MAX_STEPS = 1100, 20_000, 1_000_000


class StartingPolicy:
    """Decides which policy a run starts from, and whether that policy stays frozen.

    Args:
        settings: The run's settings.
        folder: The run folder. A run that is under way keeps the decision that it took.

    Attributes:
        source: The exported policy. It is None if there is none, or no further need of it.
        is_frozen: Whether the agent is built around a policy that stays as it is: `source`, or
            else the clone that it trains first.
        is_taken_over: Whether the agent's own network starts by acting as `init_from` does.
    """

    def __init__(self, settings: Settings, folder: RunFolder) -> None:
        self._settings, self._folder, start = settings, folder, settings.start
        is_reinforced = settings.algorithm.make_feed().data != "offline"
        if not is_reinforced and (start.clone or start.fine_tune):
            raise UserError("clone and fine_tune need an adversarial or a reinforcement preset.")
        self.source: Source | None = None
        if folder.stored and not unfinished_start(folder.checkpoints):
            self.source = Source(folder.clone) if folder.clone.exists() else None
            self.is_frozen = bool(self.source or start.clone)
        elif start.init_from is None:
            self.is_frozen = bool(start.clone)
        else:
            self.source, self.is_frozen = Source(start.init_from), False
            if is_reinforced and start.fine_tune is not False:
                is_needed = self.source.is_beyond_an_mlp and not takes_only_discrete_actions(
                    settings
                )
                self.is_frozen = bool(start.fine_tune or start.clone or is_needed)
        if start.fine_tune and not (self.is_frozen or start.init_from):
            raise UserError("fine_tune needs a policy to start from: give --init_from.")
        if start.learn_from == "success" and settings.algorithm.imitation:
            raise UserError("An imitation run is not told of success. For that, use fine_tune.gin.")
        if start.learn_from == "success" and not (start.init_from or folder.stored):
            raise UserError("learn_from = 'success' needs a policy to improve: give --init_from.")
        self._self_imitates = False
        self._tried: Demonstrations | None = None
        self.is_taken_over = start.init_from is not None and not self.is_frozen
        if self.is_taken_over and not (self.source or folder.has_checkpoint):
            self.source = Source(str(start.init_from))

    def check_fits(self, task: Task) -> None:
        """Refuses a source that was made for other observations or actions."""
        if self.source:
            _check_action_names(self.source, task.demonstrations)
            self.source.served.check_fits(task.observation_spec, task.action_spec)

    def settle(self, settings: Settings, task: Task) -> Settings:
        """Decides what the run learns from, and returns the settings with the agent that suits it.

        If that is success, the task's environment pays for nothing else from here on.
        """
        source, stored, wanted = self.source, self._folder.stored, settings.start.learn_from
        trial = None
        if wanted == "reward" or settings.algorithm.imitation:
            return settings
        if stored:
            from_success = "success" in (wanted, recorded_signal(self._folder))
        else:
            trial = self._trial(source, task) if source else None
            from_success = trial is not None and learns_from_success(trial, wanted)
        if not from_success:
            return settings
        if task.source:
            task.source.pay_success()
        is_flow = source is not None and can_self_imitate(source.actor, source.queue)
        if not (source and is_flow and self.is_frozen and settings.start.self_imitation):
            return settings
        if settings.has_collectors:
            raise UserError(
                "Self-imitation plays its episodes in the learner. Use tfgail.train.env_processes "
                "in place of collectors, or set tfgail.train.self_imitation = False."
            )
        self._self_imitates, steps = True, stored and stored.usual_steps
        if not steps:
            length = trial.mean_length() if trial else task.horizon
            steps = min(max(int(round(_ATTEMPTS * length, -3)), _MIN_STEPS), _MAX_STEPS)
        agent = gin_registry.configurable("tfgail.SelfImitationAgent")
        return settings.replace(
            agent=functools.partial(agent, clone=source.policy()),
            generator=None,
            feed=functools.partial(AttemptFeed, steps=steps),
        )

    def _trial(self, source: Source, task: Task) -> Trial:
        """Plays the episodes that the start needs anyway."""
        settings, policy = self._settings, FunctionPolicy(source.served)
        seed = settings.run.seed_for(SeedStream.START)
        self._tried = play_task(task, policy, self.played_episodes(task), seed)

        def play_more(played: int) -> Demonstrations:
            further = settings.run.seed_for(SeedStream.START, played)
            return play_task(task, policy, _EPISODES, further)

        is_free = task.source and not (task.source.is_single or settings.length.step_budget)
        return Trial(list(self._tried.episodes), play_more if is_free else None)

    def frozen(self, start: StartSettings) -> Any:
        """Returns the policy under a residual, the class of the agent that clones it, or None."""
        if self._self_imitates or not self.is_frozen:
            return None
        return self.source.frozen_policy() if self.source else start.clone

    def played_episodes(self, task: Task) -> int:
        """Returns how many episodes the start takes in the simulator."""
        if self.is_frozen:
            return _EPISODES_IF_FROZEN if self.source else 0
        return _EPISODES if self.is_taken_over and task.source else 0

    def start(self, agents: Agents, task: Task, training_data: Demonstrations | None) -> Start:
        """Returns the work that gives the agent its first policy."""
        agent, traits, source = agents.agent, traits_of(agents.agent), self.source
        seed, minutes = self._settings.run.seed_for(SeedStream.START), self._settings.length.minutes

        def run(checkpoints: Checkpoints) -> None:
            episodes = task.demonstrations
            if source:
                self._keep_a_copy(source)
                episodes = self._tried or self._episodes_of(source, task, training_data, seed)
            elif agents.cloner:
                train_clone(agents.cloner, task, checkpoints, self._folder.root, seed, minutes)
            else:
                prepare_bc_start(agent, checkpoints, minutes)
            if traits.on_clone and self.is_frozen:
                assert episodes is not None
                traits.on_clone(with_angles(episodes))
            elif source and not self.is_frozen:
                assert episodes is not None
                take_over(agent, source, episodes, seed)
                traits.on_warm_start()
            agent.initialize()
            if source:
                self._explain(source, is_offline=traits.data == "offline")

        is_trained = bool(self._settings.start.init_from or self.is_frozen or has_bc_start(agent))
        return Start(run, learns=source is None, is_trained=is_trained)

    def _keep_a_copy(self, source: Source) -> None:
        """The run then resumes whatever becomes of the original."""
        copy = self._folder.clone if self.is_frozen else source_copy(self._folder)
        if source.path != copy:
            with files.replacing_folder(copy) as draft:
                shutil.copytree(source.path, draft, dirs_exist_ok=True)

    def _episodes_of(
        self, source: Source, task: Task, training_data: Demonstrations | None, seed: int
    ) -> Demonstrations:
        """Returns the source's actions in the simulator or, without one, on the training data."""
        policy = FunctionPolicy(source.served)
        if task.source:
            return play_task(task, policy, self.played_episodes(task), seed)
        assert training_data is not None
        spread = training_data.episodes[:: len(training_data) // _MAX_RECORDED_EPISODES + 1]
        steps = _MAX_RECORDED_STEPS // max(len(spread), 4)
        return relabel(policy, leading_steps(Demonstrations(spread), len(spread), steps))

    def _explain(self, source: Source, *, is_offline: bool) -> None:
        if self._self_imitates:
            notice(
                f"A copy of {source.path} learns from its own best steps, and a critic chooses "
                "among its plans. If it goes on failing often, it learns a residual on them. "
                "tfgail.train.self_imitation = False would leave that to the generator."
            )
        elif self.is_frozen:
            notice(
                f"{source.path} stays frozen, and a residual on its actions is learned. "
                "tfgail.train.fine_tune = False would clone its actions into this agent's network."
            )
        elif is_offline and (stored := StoredRun.read(source.path.parent)) and stored.split:
            notice(
                "That run held out other episodes than this one does, so the held-out error counts "
                "episodes that its policy was trained on. Use tfgail eval --demos on new logs."
            )


def _check_action_names(source: Source, demonstrations: Demonstrations | None) -> None:
    """Refuses demonstrations that give one of the policy's words another index."""
    named = (
        source.full_description.get("action_names"),
        demonstrations and demonstrations.action_names,
    )
    theirs, ours = (x if isinstance(x, dict) else {"": x} for x in named)
    for key in theirs.keys() & ours.keys():
        old, new = list(theirs[key] or ()), list(ours[key] or ())
        if old and new and old != new[: len(old)]:
            words = ",".join(dict.fromkeys([*old, *new]))
            raise UserError(
                f"{source.path} numbers its actions {old}, and these demonstrations {new}. Keep "
                f"its order with --action_names {words}."
            )
