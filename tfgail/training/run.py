"""One run, from its settings to an exported policy and a summary."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfgail.core.clock import Clock
from tfgail.core.errors import UserError, notice
from tfgail.core.interrupts import uninterrupted
from tfgail.core.watchdog import watching
from tfgail.feeds.feed import Sources
from tfgail.training.assembly import Use, assemble, seed_for
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.job import Job
from tfgail.training.loop import Hook, run_loop
from tfgail.training.monitor import Monitor
from tfgail.training.results import Results
from tfgail.training.run_folder import RunFolder, Settings
from tfgail.training.selection import Selection

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")


class Run:
    """Making one checks the settings and builds the parts; `execute` touches the disk.

    Args:
        job: The settings.
        name: Starts the folder's name where the job gives no `root_dir`.
        started: The `time.monotonic` from which wall time counts; by default, now.
    """

    def __init__(self, job: Job, name: str = "run", started: float | None = None) -> None:
        self._started = started or time.monotonic()
        self._job = job
        self.parts = assemble(job)
        subject = self.parts.task.env_id or Path(job.demos or "").stem
        default = Path("runs", re.sub(r"[^\w.-]", "-", f"{name}_{subject}_seed{job.seed}"))
        self.folder = RunFolder(Path(job.root_dir or default).expanduser())
        self.clock = Clock()

    @property
    def steps_taken(self) -> int:
        return self._state.steps

    def execute(
        self,
        settings: Settings,
        config: str,
        hooks: Sequence[Hook] = (),
        command: str | None = None,
    ) -> dict[str, Any]:
        """Trains, or resumes, and returns the summary.

        On Ctrl-C it saves, exports the best policy so far, and lets the interrupt through.

        Args:
            settings: What must be the same for this run to continue the folder's.
            config: The text of operative_config.gin.
            hooks: Called after every update, besides the run's own.
            command: What repeats the run, for the report.
        """
        job, parts = self._job, self.parts
        identity = {
            "env": parts.task.env_id,
            "seed": job.seed,
            "demonstrations": parts.task.demonstrations_hash(),
        }
        settings = Settings(settings.settings | identity, [*settings.given, *identity])
        with (
            self._room_on_disk(),
            self.folder.claim(settings, command, allow_changes=job.allow_changes) as begin,
            watching(job.stall_seconds),
        ):
            summary = self.folder.read_summary()
            if summary and self._is_finished(summary):
                notice(f"{self.folder.root} is already finished, and is left as it is.")
                return summary
            self._checkpoints = Checkpoints(
                self.folder.checkpoints,
                parts.agent,
                self.clock,
                seconds=job.checkpoint_seconds,
                started=self._started,
            )
            self._state = self._checkpoints.state
            self.resumed_from = self._state.steps
            if self._checkpoints.restored:
                notice(f"Resuming {self.folder.root} from step {self._state.steps:,}.")
            elif summary and summary["finished"]:
                raise UserError(
                    f"{self.folder.root} is finished, and has no checkpoint to extend. Start a new "
                    "run from it with --init_from."
                )
            begin(config)
            results = Results(job, parts, self.folder, self._checkpoints, self.clock)
            return results.finish(self._train(hooks, results))

    @contextlib.contextmanager
    def _room_on_disk(self) -> Iterator[None]:
        """Python, TensorFlow and Reverb each report a full disk in their own way."""
        try:
            yield
        except (OSError, tf.errors.OpError, UserError) as error:
            if not (cause := _NO_ROOM.search(str(error))):
                raise
            raise UserError(
                f"Cannot write to {self.folder.root}: {cause[0]}. Make room, and the same command "
                "resumes from the last checkpoint."
            ) from error

    def _is_finished(self, summary: dict[str, Any]) -> bool:
        steps = summary["env_steps" if self.parts.feed.online else "train_steps"]
        enough = steps >= self.parts.steps or summary["stopped_early"]
        return summary["finished"] and enough and self.folder.policy.exists()

    def _train(self, extra_hooks: Sequence[Hook], results: Results) -> dict[str, Any]:
        """Returns the summary of the policy that it has exported."""
        parts, state = self.parts, self._state
        if not self._checkpoints.restored:
            with self.clock.measure("initialize"):
                parts.start()
        with contextlib.ExitStack() as stack:
            batches = stack.enter_context(parts.feed.open(self._sources()))
            monitor = stack.enter_context(
                Monitor(self.folder.events, state, parts.steps, self.clock)
            )
            selection = self._selection(monitor.report)
            own: list[Hook | None] = [monitor, selection, self._checkpoints]
            hooks, saved = [*filter(None, own), *extra_hooks], False
            try:
                if selection:
                    selection.evaluate()
                online = parts.feed.online
                run_loop(parts.agent, batches, hooks, state, parts.steps, self.clock, online=online)
                if selection:
                    selection.evaluate()
                # From here on the policy holds a candidate's weights, which no checkpoint may.
                with uninterrupted():
                    self._checkpoints.save()
                    saved = True
                stack.close()
                winner = selection.adopt_winner() if selection else (state.steps, {})
            except KeyboardInterrupt:
                if not saved:
                    self._checkpoints.save()
                stack.close()
                results.export(selection.adopt_leader() if selection else state.steps, {})
                notice(
                    f"Saved at step {state.steps:,}; {self.folder.policy} is the best policy "
                    "so far."
                )
                raise
        return results.export(*winner)

    def _sources(self) -> Sources:
        job, parts, steps = self._job, self.parts, self._state.steps
        return Sources(
            parts.agent,
            parts.task.make_environment,
            parts.training_data,
            hide_rewards=job.imitation,
            # Online, a resumed run must not meet the same episodes again.
            seed=seed_for(job, Use.FEED, steps if parts.feed.online else 0),
            clock=self.clock,
            expert=parts.expert,
            horizon=parts.task.horizon,
            steps=steps,
            scratch=self.folder.root,
            restored=self._checkpoints.restored,
            savers=self._checkpoints.savers,
        )

    def _selection(self, report: Callable[[dict[str, float]], None]) -> Selection | None:
        job, parts = self._job, self.parts
        if parts.judge is None:
            return None
        # A TF-Agents network counts any variable that it was made with as its own.
        counter = parts.agent.train_step_counter
        return Selection(
            [variable for variable in parts.agent.policy.variables() if variable is not counter],
            parts.judge,
            self._state,
            interval=max(parts.steps // job.evaluations, 1),
            patience=job.patience,
            report=report,
            clock=self.clock,
        )
