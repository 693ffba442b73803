"""Decides whether a run folder is finished or can be resumed, and restores its checkpoint."""

import shutil

import numpy as np
import tensorflow as tf

from tfgail.agents.stock import traits_of
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, notice
from tfgail.core.run_state import RunState
from tfgail.evaluation.replay import leading_steps
from tfgail.export.served import is_intact
from tfgail.feeds.replay_table import holds_replay
from tfgail.networks.actor import Actor
from tfgail.networks.preprocessor import CLIP
from tfgail.runtime.clock import Clock
from tfgail.runtime.files import DRAFT
from tfgail.storage.stored_run import Description
from tfgail.training.changes import Changes
from tfgail.training.checkpoints import Checkpoints, unfinished_start
from tfgail.training.components import Components

_CHECKED_EPISODES, _CHECKED_STEPS = 32, 200
# Statistics do not suit data of which they would clip this fraction of any observed number.
_MAX_CLIPPED = 0.05


class Resumption:
    """Compares a claimed folder with the present settings, and refuses changes unless allowed.

    Args:
        components: What has been built from the present settings.
        description: The settings that must match the folder's.
        allow_changes: Whether the run may go on with other settings than the folder's.

    Attributes:
        summary: The folder's summary, or None if it is missing or damaged.
        rescores: After `restore`, whether the candidates' scores date from other settings.
        keeps_replay: After `restore`, whether the checkpoint's experience is still of use.
    """

    def __init__(
        self, components: Components, description: Description, *, allow_changes: bool
    ) -> None:
        self._components, self._description = components, description
        self._folder = folder = components.folder
        self._recorded, self._chosen = description.values, list[str]()
        if stored := folder.stored:
            self._recorded = stored.settings_with(components.task.demonstrations)
            self._chosen = stored.given
        self._changes = Changes(self._recorded, description, self._chosen)
        if self._changes and not allow_changes:
            raise UserError(
                f"{folder.root} holds a run with other settings. Repeat them to resume it, choose "
                f"another --root_dir, or add --allow_changes.{self._changes}"
            )
        self.summary = folder.read_summary()
        self.rescores = self.keeps_replay = False

    def is_finished(self, minutes: float | None) -> bool:
        """Returns whether the folder holds, undamaged, all that these settings ask for."""
        summary, components = self.summary, self._components
        if self._changes or not (summary and summary["finished"]):
            return False
        steps = summary["env_steps" if components.feed.online else "train_steps"]
        is_out_of_time = minutes is not None and minutes <= (summary.get("minutes") or 0)
        is_cut_short = summary["stopped_early"] or is_out_of_time
        if (summary["step_limit"] if is_cut_short else steps) < components.steps:
            return False
        exports = ("policy", *traits_of(components.agent).exports)
        damaged = [f"{name}/" for name in exports if not is_intact(self._folder.root / name)]
        if self._folder.has_checkpoint and "profiles" not in (self._folder.read_details() or ()):
            damaged.append("report.json")
        if damaged:
            notice(f"In {self._folder.root}, {' and '.join(damaged)} must be written again.")
        return not damaged

    def restore(self, clock: Clock, started: float, checkpoint_seconds: float) -> Checkpoints:
        """Restores the newest checkpoint, if there is one, and applies the changes to it."""
        agent, steps, root = self._components.agent, self._components.steps, self._folder.root
        initial = {
            name: [(variable, variable.numpy()) for variable in variables]
            for name, variables in self._components.initial_variables.items()
        }
        # Every setting can still take effect, if the start is made again.
        if self._changes and (unfinished := unfinished_start(self._folder.checkpoints)):
            shutil.rmtree(unfinished.rename(unfinished.with_name(DRAFT + unfinished.name)))
        checkpoints = Checkpoints(
            self._folder.checkpoints,
            agent,
            clock,
            seconds=checkpoint_seconds,
            started=started,
        )
        state, summary = checkpoints.state, self.summary
        if checkpoints.restored is None:
            if (summary and summary["finished"]) or (not summary and self._folder.policy.exists()):
                raise UserError(
                    f"{root} is finished, and has no checkpoint to extend or to export again. "
                    "Start a new run with another --root_dir, and --init_from if its policy loads."
                )
            state.step_limit = steps
            return checkpoints

        # A process that was killed may have recorded its changes, and saved no checkpoint since.
        changes = Changes(state.settings or self._recorded, self._description, self._chosen)
        if changes and state.steps >= steps:
            raise UserError(
                f"{root} has taken all of its {state.steps:,} steps, so these changes would have "
                "no effect. Give a larger --steps to train on with them, or start from its policy "
                f"with --init_from and a new --root_dir.{changes}"
            )
        outdated = changes.outdates_replay(
            holds_demonstrations=self._components.feed.data == "offline"
        )
        has_replay = holds_replay(checkpoints.restored)
        changes.check_possible(initial, has_replay=has_replay and not outdated)
        if changes.has_new_demonstrations:
            self._check_statistics()
        where = f"from step {state.steps:,}" if state.start_steps is None else "within its cloning"
        notice(f"Resuming {root} {where}.")
        limit = state.step_limit or (summary["step_limit"] if summary else steps)
        if state.stopped_early and steps > limit:
            state.stopped_early = state.may_stop_early = False
        if changes:
            notice(f"Continuing with other settings:{changes}")
            changes.apply(initial, state)
        if has_replay and outdated:
            notice("The saved experience belongs to the old settings or data, and is dropped.")
        state.step_limit, self.keeps_replay = steps, not outdated
        self.rescores = bool(changes) or (checkpoints.has_old_scores and state.steps < steps)
        return checkpoints

    def keep_selection(self, state: RunState) -> None:
        """Leaves a finished run that is only exported again with the candidate that it picked."""
        if self.summary and self.summary["finished"] and not self.rescores:
            step = self.summary["selected_step"]
            state.candidates = [x for x in state.candidates if x.step == step] or state.candidates

    def _check_statistics(self) -> None:
        """The trained weights keep their statistics, so new data must not lie far outside them."""
        make_actor, data = (
            traits_of(self._components.generator).actor,
            self._components.training_data,
        )
        if make_actor is None or data is None:
            return
        actor, spread = make_actor(), data.episodes[:: len(data) // _CHECKED_EPISODES + 1]
        sample = leading_steps(Demonstrations(spread), len(spread), _CHECKED_STEPS)
        normalizer = actor.preprocessor.normalizer
        if normalizer is not None and normalizer.count.numpy() and clips(actor, sample):
            raise UserError(
                f"These demonstrations lie so far from those that {self._folder.root} was trained "
                "on that its policy cannot tell them apart. Start from that policy with "
                "--init_from and a new --root_dir, which fits it to the new range."
            )


def clips(actor: Actor, episodes: Demonstrations) -> bool:
    """Returns whether the observations lie so far from the statistics that they are clipped."""
    preprocessor = actor.preprocessor
    if preprocessor.normalizer is None:
        return False
    numbers = [preprocessor.numbers(episode.observations) for episode in episodes.episodes]
    is_clipped = np.abs(preprocessor.normalizer.normalize(tf.concat(numbers, 0))) > CLIP
    return bool((is_clipped.mean(0) > _MAX_CLIPPED).any())
