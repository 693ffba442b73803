"""Says early in a run what it will cost in time, memory and disk, and keeps it to its budget."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
from typing import Any

import psutil
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tqdm import tqdm

from tfgail.agents.stock import traits_of
from tfgail.config.settings import Settings
from tfgail.core import specs
from tfgail.core.demonstrations import with_episodes
from tfgail.core.episode import duration
from tfgail.core.errors import LOGGER, UserError
from tfgail.core.run_state import RunState
from tfgail.data.frame_cache import Decoding
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.evaluation.replay import leading_steps
from tfgail.evaluation.selection import NUM_CANDIDATES, PolicySelector
from tfgail.export.alarm.readings import Readings
from tfgail.feeds.feed import FeedContext
from tfgail.policies.py_policies import as_py_policy
from tfgail.runtime.amounts import duration_text, size_text
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.storage import names
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.components import Components
from tfgail.training.loop import run_loop
from tfgail.training.monitor import Monitor
from tfgail.training.pace import Pace
from tfgail.training.time_budget import TimeBudget, Timing

# If decoding takes longer than this, the step is timed first, on a few frames.
_LONG_DECODING_SECONDS, _TRIAL_STEPS = 15, 32
# The final episodes of an offline run that trains for longer than this are timed on a few steps.
_LONG_TRAINING_SECONDS, _TIMED_EPISODES, _TIMED_STEPS = 60, 4, 16
# Two checkpoints are kept while a third is written.
_CHECKPOINTS = 3
# The evaluations move only if their interval is off by this fraction, so that none comes twice.
_INTERVAL_TOLERANCE = 0.2


class Cost:
    """A hook that times a run's first steps, prints its expected cost, and applies `--minutes`.

    It is built after the export has been tried, since that tells how long the real one will take.

    Args:
        settings: The run's settings.
        components: The run's agent, task and feed.
        checkpoints: The source of the run's state and wall time.
        clock: The run's clock.
    """

    def __init__(
        self, settings: Settings, components: Components, checkpoints: Checkpoints, clock: Clock
    ) -> None:
        self._minutes = settings.length.minutes
        if self._minutes and components.workers.count > 1:
            raise UserError(
                "Several workers must agree on the length of training beforehand, so they cannot "
                "take --minutes. Give --steps; a run prints how many it takes in a second."
            )
        self._settings, self._components, self._checkpoints = settings, components, checkpoints
        self._clock, self._state = clock, checkpoints.state
        self._traits, interval = traits_of(components.agent), components.schedule.interval
        evaluations = math.ceil(components.steps / interval) if interval else 0
        self._budget = TimeBudget(
            self._minutes,
            components.steps,
            evaluations,
            self._state,
            lambda: checkpoints.wall_seconds,
        )
        self._pace = Pace(self._state, components.steps, clock, self._on_pace)
        self._export_seconds = clock.seconds.get("initialize", 0.0)
        self._first_step, self._cache_bytes = self._state.steps, 0
        self._evaluated: float | None = None
        self._evaluation_seconds: float | None = None
        self._expected_seconds: float | None = None

    def steps(self) -> int:
        """Returns the present length of training."""
        return self._budget.steps

    def summary(self) -> dict[str, Any]:
        return {"minutes": self._minutes, "expected_seconds": self._expected_seconds}

    def decode_frames(self, context: FeedContext) -> None:
        """Fills the frame cache for an offline run. If that takes long, the cost is said first."""
        components = self._components
        if components.feed.online or (recorded := components.task.demonstrations) is None:
            return
        decoding = Decoding(
            recorded, self._traits.cameras, Readings(components.task.observation_spec).summaries
        )
        self._cache_bytes, seconds = decoding.nbytes, decoding.expected_seconds()
        if seconds > _LONG_DECODING_SECONDS and components.workers.replicas == 1:
            self._plan(self._time_a_step(context), decoding=seconds)
        if decoding.nbytes:
            with self._clock.measure("decode"):
                decoding.run()

    def hook(self, monitor: Monitor, selector: PolicySelector | None) -> "Cost":
        """Returns the hook, which adapts the progress bar and the evaluations to the budget."""
        self._monitor, self._selector = monitor, selector
        self._apply_budget()
        return self

    def __call__(self, loss_info: LossInfo) -> None:
        # The first evaluation compiles, and an untrained policy's episodes are not typical.
        evaluated = self._clock.seconds.get("evaluate", 0.0)
        if self._evaluated is not None and evaluated > self._evaluated:
            self._evaluation_seconds = evaluated - self._evaluated
        self._evaluated = evaluated
        self._pace(loss_info)

    def _on_pace(self, seconds_per_step: float) -> None:
        if self._expected_seconds is None or self._minutes:
            self._plan(seconds_per_step)
            self._apply_budget()

    def _plan(self, seconds_per_step: float, decoding: float = 0.0) -> None:
        timing = self._timing(seconds_per_step)
        if self._expected_seconds is not None:
            return self._budget.fit(timing)
        with tqdm.external_write_mode(sys.stderr):
            self._budget.fit(timing, decoding)
            self._announce(timing, decoding)

    def _apply_budget(self) -> None:
        if not self._minutes:
            return
        self._traits.set_total_steps(self.steps())
        self._monitor.set_total(self.steps())
        if self._selector and self.steps() < self._components.steps:
            interval = max(self.steps() // self._budget.evaluations, 1)
            if abs(interval / self._selector.interval - 1) > _INTERVAL_TOLERANCE:
                self._selector.interval = interval

    def _time_a_step(self, context: FeedContext) -> float:
        """Trains for some seconds on the first few frames, and then undoes that."""
        agent, data, steps = context.agent, context.demonstrations, self._components.steps
        assert data is not None
        few = with_episodes(data, leading_steps(data, 1, _TRIAL_STEPS).episodes)
        state, clock, variables = RunState(), Clock(), names.named_variables(agent)
        before, found = names.values_of(variables), list[float]()
        pace = Pace(state, steps, clock, found.append)
        trial = dataclasses.replace(context, demonstrations=few, clock=clock, steps=0, savers=[])
        try:
            with self._components.feed.open(trial) as batches:
                update = self._components.workers.trainer(agent)
                until_timed = lambda: 0 if found else state.steps + steps  # noqa: E731
                run_loop(update, batches, [pace], state, until_timed, clock, online=False)
        finally:
            with uninterrupted():
                names.assign_by_name(variables, before)
        return found[0]

    def _timing(self, seconds_per_step: float) -> Timing:
        """Offline, an evaluation costs only as much as a few steps, and is left out."""
        schedule, online = self._components.schedule, self._components.feed.online
        if not online:
            is_long = seconds_per_step * self._components.steps > _LONG_TRAINING_SECONDS
            episode = self._episode_length() * self._acting_seconds if is_long else 0.0
        elif self._evaluation_seconds and schedule.episodes:
            episode = self._evaluation_seconds / schedule.episodes
        else:
            collecting = sum(self._clock.seconds.get(name, 0.0) for name in ("act", "simulate"))
            episode = self._episode_length() * collecting / (self._state.steps - self._first_step)
        last = NUM_CANDIDATES * schedule.reevaluation_episodes + 2 * schedule.comparison_episodes
        ending = self._export_seconds + (last + schedule.final_episodes) * episode
        return Timing(seconds_per_step, online * schedule.episodes * episode, ending)

    def _episode_length(self) -> float:
        task = self._components.task
        if task.demonstrations is None:
            return task.horizon
        lengths = list(map(duration, task.demonstrations.episodes))
        return min(sum(lengths) / len(lengths), task.horizon)

    @functools.cached_property
    def _acting_seconds(self) -> float:
        """The time of one step in an offline run's simulator, unless it must be left in peace."""
        source, episodes = self._components.task.source, self._components.schedule.final_episodes
        if source is None or source.is_single or self._settings.length.step_budget or not episodes:
            return 0.0
        policy, seconds, steps = as_py_policy(self._components.agent.policy, 0), [], []
        for length in (1, 1, _TIMED_STEPS):  # The first compiles, and the second times the resets.
            started = time.monotonic()
            played = evaluate_policy(policy, source.make, range(_TIMED_EPISODES), length)
            seconds.append(time.monotonic() - started)
            steps.append(played.episodes.num_steps)
        return max(seconds[2] - seconds[1], 0) / max(steps[2] - steps[1], 1)

    def _announce(self, timing: Timing, decoding: float) -> None:
        steps, most, limits = self.steps(), self._components.steps, self._settings.length
        left = max(steps - self._state.steps, 0)
        length = f"{steps:,} steps" + (f" of {most:,}, to fit --minutes," if steps < most else "")
        rate = f"{1 / timing.step:,.0f}" if timing.step < 0.1 else f"{1 / timing.step:.2g}"
        parts = {
            "decoding": decoding,
            f"{length} at {rate} a second": left * timing.step,
            "evaluations": self._budget.evaluations * left / steps * timing.evaluation,
            "exporting and measuring the policy": timing.ending,
        }
        total, replay = sum(parts.values()), self._replay_bytes()
        self._expected_seconds = self._checkpoints.wall_seconds + total
        may_stop = self._components.feed.online and (limits.patience or limits.settle_steps)
        listed = (f"{duration_text(x)} for {name}" for name, x in parts.items() if x >= 0.5)
        disk = f"{size_text(self._folder_bytes(replay))} in the run folder"
        if self._cache_bytes:
            disk += f", and {size_text(self._cache_bytes)} of decoded frames in the cache"
        lines = [
            f"Time: about {duration_text(total)} more" + ", unless it stops early" * bool(may_stop),
            *(f"  {part}" for part in listed),
            f"Memory: about {size_text(_memory_in_use() + replay)}",
            f"Disk: about {disk}",
            f"To shorten it: {'; '.join(self._cures(parts['evaluations'] / max(total, 1e-9)))}.",
        ]
        LOGGER.info("%s", "\n  ".join(["Expected cost, timed on this machine:", *lines]))

    def _cures(self, evaluations_share: float) -> list[str]:
        seconds = self._clock.seconds
        cures = ["fewer --minutes" if self._minutes else "--minutes N fits the run into N minutes"]
        if seconds.get("simulate", 0.0) > seconds.get("update", 0.0):
            cures.append("the simulator takes most of the time, so use a faster one or more cores")
        if evaluations_share > 0.25:
            cures.append("a smaller tfgail.train.evaluations or tfgail.train.eval_episodes")
        if len(self._traits.cameras) > 1:
            cures.append("each camera costs about as much, and --column observations= picks some")
        return cures

    def _replay_bytes(self) -> float:
        """Returns the size of the replay at the end of the run, before any compression."""
        task, blocks = self._components.task, getattr(self._components.feed, "replay_blocks", 0)
        parts = tf.nest.flatten((task.observation_spec, task.action_spec))
        step_bytes = sum(specs.size(x) * specs.numpy_dtype(x).itemsize for x in parts)
        return min(blocks * self._pace.round_steps, self.steps()) * step_bytes

    def _folder_bytes(self, replay: float) -> float:
        def size(variables: dict[str, tf.Variable]) -> int:
            return sum(int(tf.size(x)) * x.dtype.size for x in variables.values())

        agent = self._components.agent
        whole, policy = size(names.named_variables(agent)), size(names.policy_variables(agent))
        return _CHECKPOINTS * (whole + NUM_CANDIDATES * policy + replay) + policy


def _memory_in_use() -> int:
    """Returns the resident bytes of this process and of those that it has started."""
    own, total = psutil.Process(), 0
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error):  # It has just ended.
            total += process.memory_info().rss
    return total
