"""One run, from its settings to an exported policy and a summary."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfgail.core.errors import UserError, notice
from tfgail.core.run_state import RunState
from tfgail.data.load import stem_of
from tfgail.distributed.cluster import Cluster, online_feed, open_cluster
from tfgail.distributed.exchange import Exchange
from tfgail.distributed.heartbeat import shut_down
from tfgail.evaluation.selection import AsyncEvaluator, PolicySelector
from tfgail.feeds.feed import Batch, FeedContext
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.runtime.watchdog import stall_watchdog
from tfgail.storage.names import policy_variables
from tfgail.training.assembly import SeedStream, assemble, seed_for
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.loop import Hook, run_loop
from tfgail.training.monitor import Monitor
from tfgail.training.results import Results
from tfgail.training.roles import evaluator_signature
from tfgail.training.run_folder import RunFolder, Settings
from tfgail.training.train_config import TrainConfig

_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large")
_EVALUATIONS_TO_SETTLE = 4


class Run:
    """A training run. The constructor checks the settings, and only `execute` writes to disk.

    Args:
        config: The run's settings.
        name: The prefix of the folder's name, if `config` has no `root_dir`.
        started: The `time.monotonic` from which wall time counts. The default is now.
        arguments: The command-line flags that give another process the same settings.
    """

    def __init__(
        self,
        config: TrainConfig,
        name: str = "run",
        started: float | None = None,
        arguments: Sequence[str] = (),
    ) -> None:
        self._arguments = arguments
        self._started = started or time.monotonic()
        self._config = config
        self.components = assemble(config)
        if config.collectors or config.server:
            online_feed(self.components.feed)
        task_name = self.components.task.env_id or stem_of(config.demos)
        default = Path("runs", re.sub(r"[^\w.-]", "-", f"{name}_{task_name}_seed{config.seed}"))
        self.folder = RunFolder(Path(config.root_dir or default).expanduser())
        self.clock = Clock()

    @property
    def steps_taken(self) -> int:
        return self._state.steps

    def execute(
        self,
        settings: Settings,
        operative_config: str,
        hooks: Sequence[Hook] = (),
        command: str | None = None,
    ) -> dict[str, Any]:
        """Trains or resumes, and returns the summary, or {} on a worker that is not the chief.

        On Ctrl-C it saves a checkpoint, exports the best policy so far, and re-raises the
        interrupt.

        Args:
            settings: The settings that must match those of the run already in the folder, if any.
            operative_config: The text of operative_config.gin.
            hooks: Functions to call after every update, after the run's own hooks.
            command: The command line that repeats the run, for the report.
        """
        config, components = self._config, self.components
        identity = {
            "env": components.task.env_id,
            "seed": config.seed,
            "demonstrations": components.task.demonstrations_hash,
        }
        settings = Settings(settings.settings | identity, [*settings.given, *identity])
        with contextlib.closing(components.task), components.workers.collective_errors():
            components.workers.check_same_settings((settings.settings, components.steps))
            if components.workers.index:
                return self._run_worker()
            return self._run_chief(settings, operative_config, hooks, command)

    def _shut_down_roles(self) -> None:
        if self._config.server:
            shut_down(Exchange(self._config.server))

    def _run_worker(self) -> dict[str, Any]:
        components, self._state = self.components, RunState()
        components.workers.sync_from_chief(self._state)
        with components.feed.open(self._feed_context()) as batches:
            self._loop(batches, [])
        return {}

    def _run_chief(
        self, settings: Settings, operative_config: str, hooks: Sequence[Hook], command: str | None
    ) -> dict[str, Any]:
        config, components = self._config, self.components
        with (
            self._disk_full_errors(),
            self.folder.claim(settings, command, allow_changes=config.allow_changes) as begin,
            stall_watchdog(config.stall_seconds),
        ):
            summary = self.folder.read_summary()
            if summary and self._is_finished(summary):
                notice(f"{self.folder.root} is already finished, and is left as it is.")
                components.workers.sync_from_chief(RunState(stopped_early=True))
                self._shut_down_roles()
                return summary
            self._checkpoints = Checkpoints(
                self.folder.checkpoints,
                components.agent,
                self.clock,
                seconds=config.checkpoint_seconds,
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
            if summary and summary["stopped_early"] and components.steps > summary["step_limit"]:
                self._state.stopped_early = self._state.may_stop_early = False
            begin(operative_config)
            results = Results(config, components, self.folder, self._checkpoints, self.clock)
            return results.finish(self._train(hooks, results))

    @contextlib.contextmanager
    def _disk_full_errors(self) -> Iterator[None]:
        """Gives one message for a full disk, which Python, TensorFlow and Reverb each report."""
        try:
            yield
        except (OSError, tf.errors.OpError, UserError) as error:
            if not (cause := _DISK_FULL.search(str(error))):
                raise
            raise UserError(
                f"Cannot write to {self.folder.root}: {cause[0]}. Make room, and the same command "
                "resumes from the last checkpoint."
            ) from error

    def _is_finished(self, summary: dict[str, Any]) -> bool:
        steps = summary["env_steps" if self.components.feed.online else "train_steps"]
        covered = summary["step_limit"] if summary["stopped_early"] else steps
        return (
            summary["finished"] and covered >= self.components.steps and self.folder.policy.exists()
        )

    def _train(self, extra_hooks: Sequence[Hook], results: Results) -> dict[str, Any]:
        """Trains, exports the selected policy, and returns its summary."""
        components, state = self.components, self._state
        restored, cluster = self._checkpoints.restored, None
        with contextlib.ExitStack() as stack:
            context = dataclasses.replace(
                self._feed_context(),
                scratch=self.folder.root,
                restored=restored,
                savers=self._checkpoints.savers,
            )
            if self._config.collectors or self._config.server:
                cluster = stack.enter_context(self._cluster(clear_replay=not restored))
                context = dataclasses.replace(
                    context, collect=cluster.collector, replay=cluster.replay
                )
            if not restored:
                if self._config.init_from and components.workers.replicas > 1:
                    raise UserError(
                        "--init_from needs one device. Run --steps 1 on one, and then resume on "
                        "several."
                    )
                with self.clock.measure("initialize"):
                    components.start()
            components.workers.sync_from_chief(state)
            batches = stack.enter_context(components.feed.open(context))
            monitor = stack.enter_context(
                Monitor(self.folder.events, state, components.steps, self.clock)
            )
            selector = self._selector(monitor.report, cluster.evaluator if cluster else None)
            run_hooks: list[Hook | None] = [monitor, selector, self._checkpoints]
            hooks, saved = [*filter(None, run_hooks), *extra_hooks], False
            try:
                if selector:
                    selector.evaluate()
                self._loop(batches, hooks)
                if selector:
                    selector.evaluate()
                # After this the policy holds a candidate's weights, which must not be checkpointed.
                with uninterrupted():
                    self._checkpoints.save()
                    saved = True
                stack.close()
                self._shut_down_roles()
                best = selector.restore_final() if selector else (state.steps, {})
            except KeyboardInterrupt:
                if not saved:
                    self._checkpoints.save()
                stack.close()
                results.export(selector.restore_best() if selector else state.steps, {})
                notice(
                    f"Saved at step {state.steps:,}; {self.folder.policy} is the best policy "
                    "so far."
                )
                raise
        if state.stopped_early and components.feed.online:
            notice(f"Stopped at step {state.steps:,}, since the policy was no longer improving.")
        return results.export(*best)

    def _cluster(self, *, clear_replay: bool) -> contextlib.AbstractContextManager[Cluster]:
        components = self.components
        return open_cluster(
            self._config,
            components.task,
            online_feed(components.feed),
            components.generator,
            evaluator_signature(self._config, components),
            with_evaluator=components.evaluator is not None,
            hide_rewards=self._config.imitation,
            arguments=self._arguments,
            scratch=self.folder.root,
            clock=self.clock,
            clear_replay=clear_replay,
        )

    def _loop(self, batches: Iterator[Batch], hooks: Sequence[Hook]) -> None:
        components, state = self.components, self._state
        with components.workers.synchronized_stop(state) as last_hooks:
            run_loop(
                components.workers.trainer(components.agent),
                batches,
                [*hooks, *last_hooks],
                state,
                components.steps,
                self.clock,
                online=components.feed.online,
            )

    def _feed_context(self) -> FeedContext:
        config, components, steps = self._config, self.components, self._state.steps
        return FeedContext(
            components.agent,
            components.task.make_environment,
            components.training_data,
            hide_rewards=config.imitation,
            # Online, a resumed run must not replay the same episodes.
            seed=seed_for(config, SeedStream.FEED, steps if components.feed.online else 0),
            clock=self.clock,
            expert=components.expert,
            horizon=components.task.horizon,
            steps=steps,
            shard=(components.workers.index, components.workers.count),
            replicas=components.workers.replicas,
        )

    def _selector(
        self, report: Callable[[dict[str, float]], None], async_evaluator: AsyncEvaluator | None
    ) -> PolicySelector | None:
        config, components = self._config, self.components
        if components.evaluator is None:
            return None
        interval = components.steps // config.evaluations
        settle_steps = config.settle_steps if components.evaluator.name == "distance" else None
        if settle_steps:
            interval = min(interval, settle_steps // _EVALUATIONS_TO_SETTLE)
        return PolicySelector(
            policy_variables(components.agent),
            components.evaluator,
            self._state,
            interval=max(interval, 1),
            patience=config.patience,
            settle_steps=settle_steps,
            report=report,
            async_evaluator=async_evaluator,
            clock=self.clock,
        )
