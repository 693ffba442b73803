"""One run, from its settings to an exported policy and a summary."""

import contextlib
import dataclasses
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
from tfgail.feeds.exchange import Exchange
from tfgail.feeds.feed import Batch, Sources
from tfgail.feeds.pulse import dismiss
from tfgail.training.assembly import Use, assemble, seed_for
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.crew import crew_of, online_feed
from tfgail.training.job import Job
from tfgail.training.loop import Hook, run_loop
from tfgail.training.monitor import Monitor
from tfgail.training.results import Results
from tfgail.training.run_folder import RunFolder, Settings
from tfgail.training.selection import Helper, Selection, judged_variables
from tfgail.training.state import RunState

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")
_EVALUATIONS_TO_SETTLE = 4


class Run:
    """Making one checks the settings and builds the parts; `execute` touches the disk.

    Args:
        job: The settings.
        name: Starts the folder's name where the job gives no `root_dir`.
        started: The `time.monotonic` from which wall time counts; by default, now.
        arguments: The flags that give another process the same job.
    """

    def __init__(
        self,
        job: Job,
        name: str = "run",
        started: float | None = None,
        arguments: Sequence[str] = (),
    ) -> None:
        self._arguments = arguments
        self._started = started or time.monotonic()
        self._job = job
        self.parts = assemble(job)
        if job.collectors or job.server:
            online_feed(self.parts.feed).check(self.parts.agent)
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
        """Trains, or resumes, and returns the summary; or {} on a worker that is not the chief.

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
            "demonstrations": parts.task.demonstrations_hash,
        }
        settings = Settings(settings.settings | identity, [*settings.given, *identity])
        with parts.workers.together():
            parts.workers.check_alike((settings.settings, parts.steps))
            if parts.workers.index:
                return self._follow()
            return self._lead(settings, config, hooks, command)

    def _dismiss_roles(self) -> None:
        if self._job.server:
            dismiss(Exchange(self._job.server))

    def _follow(self) -> dict[str, Any]:
        parts, self._state = self.parts, RunState()
        parts.workers.follow_chief(self._state)
        with parts.feed.open(self._sources()) as batches:
            self._loop(batches, [])
        return {}

    def _lead(
        self, settings: Settings, config: str, hooks: Sequence[Hook], command: str | None
    ) -> dict[str, Any]:
        job, parts = self._job, self.parts
        with (
            self._room_on_disk(),
            self.folder.claim(settings, command, allow_changes=job.allow_changes) as begin,
            watching(job.stall_seconds),
        ):
            summary = self.folder.read_summary()
            if summary and self._is_finished(summary):
                notice(f"{self.folder.root} is already finished, and is left as it is.")
                parts.workers.follow_chief(RunState(stopped_early=True))
                self._dismiss_roles()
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
            if summary and summary["stopped_early"] and parts.steps > summary["step_limit"]:
                self._state.stopped_early = self._state.may_stop_early = False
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
        covered = summary["step_limit"] if summary["stopped_early"] else steps
        return summary["finished"] and covered >= self.parts.steps and self.folder.policy.exists()

    def _train(self, extra_hooks: Sequence[Hook], results: Results) -> dict[str, Any]:
        """Returns the summary of the policy that it has exported."""
        parts, state = self.parts, self._state
        restored, crew = self._checkpoints.restored, None
        with contextlib.ExitStack() as stack:
            sources = dataclasses.replace(
                self._sources(),
                scratch=self.folder.root,
                restored=restored,
                savers=self._checkpoints.savers,
            )
            if self._job.collectors or self._job.server:
                setting = self._job, parts, self._arguments, self.folder.root, self.clock
                crew = stack.enter_context(crew_of(*setting, anew=not restored))
                sources = dataclasses.replace(sources, collect=crew.gatherer, replay=crew.replay)
            if not restored:
                if self._job.init_from and parts.workers.replicas > 1:
                    raise UserError(
                        "--init_from needs one device. Run --steps 1 on one, and then resume on "
                        "several."
                    )
                with self.clock.measure("initialize"):
                    parts.start()
            parts.workers.follow_chief(state)
            batches = stack.enter_context(parts.feed.open(sources))
            monitor = stack.enter_context(
                Monitor(self.folder.events, state, parts.steps, self.clock)
            )
            selection = self._selection(monitor.report, crew.evaluator if crew else None)
            own: list[Hook | None] = [monitor, selection, self._checkpoints]
            hooks, saved = [*filter(None, own), *extra_hooks], False
            try:
                if selection:
                    selection.evaluate()
                self._loop(batches, hooks)
                if selection:
                    selection.evaluate()
                # From here on the policy holds a candidate's weights, which no checkpoint may.
                with uninterrupted():
                    self._checkpoints.save()
                    saved = True
                stack.close()
                self._dismiss_roles()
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
        if state.stopped_early and parts.feed.online:
            notice(f"Stopped at step {state.steps:,}, since the policy was no longer improving.")
        return results.export(*winner)

    def _loop(self, batches: Iterator[Batch], hooks: Sequence[Hook]) -> None:
        parts, state = self.parts, self._state
        with parts.workers.stopping_together(state) as last_hooks:
            run_loop(
                parts.workers.trainer(parts.agent),
                batches,
                [*hooks, *last_hooks],
                state,
                parts.steps,
                self.clock,
                online=parts.feed.online,
            )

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
            shard=(parts.workers.index, parts.workers.count),
            replicas=parts.workers.replicas,
        )

    def _selection(
        self, report: Callable[[dict[str, float]], None], helper: Helper | None
    ) -> Selection | None:
        job, parts = self._job, self.parts
        if parts.judge is None:
            return None
        interval = parts.steps // job.evaluations
        settle_steps = job.settle_steps if parts.judge.name == "distance" else None
        if settle_steps:
            interval = min(interval, settle_steps // _EVALUATIONS_TO_SETTLE)
        return Selection(
            judged_variables(parts.agent),
            parts.judge,
            self._state,
            interval=max(interval, 1),
            patience=job.patience,
            settle_steps=settle_steps,
            report=report,
            helper=helper,
            clock=self.clock,
        )
