"""Simulates the next round while the agent learns from this one.

The lag is always one update, so a run repeats exactly (Huang et al. 2023). The agent is given each
action's log-probability under its present policy, which its clipping and its KL limit then measure
from, and the ratio to the policy that acted as the step's weight (Hilton et al. 2022).
"""

import concurrent.futures
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.errors import UserError
from tfgail.envs.copies import Loan
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import Collector, Played, count_steps
from tfgail.feeds.feed import Batch, FeedContext, mask_rewards
from tfgail.policies.py_policies import as_py_policy
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.runtime.watchdog import BLOCKING_THREAD

_MAX_WEIGHT = 2.0
_SECONDS_TO_STOP = 2


class OverlappedRounds:
    """Steps `env` in a thread, but only during updates, so that no hook runs beside it.

    Args:
        env: The batched environment.
        steps: The length of a rollout.
        context: The run's agent, seed and clock.
    """

    def __init__(self, env: Environment, steps: int, context: FeedContext) -> None:
        acting = context.agent.collect_policy
        self._policy = as_py_policy(acting, context.seed)
        # Any other policy acts on the very variables that the update changes.
        if not (self._policy.mirror and acting.info_spec):
            raise UserError(
                "overlap needs one of tfgail's on-policy agents with its built-in network, on one "
                "array of numbers. Set tfgail.RolloutFeed.overlap = False."
            )
        if isinstance(getattr(env.simulator, "envs", [None])[0], Loan):
            raise UserError("overlap needs an environment that can be made several times.")
        self._steps, self._context = steps, context
        self._collector = Collector(env, self._policy, context.clock)
        self._thread: threading.Thread | None = None
        variables = acting.variables()

        @tf.function(autograph=False)
        def exchange(values: list[tf.Tensor]) -> list[tf.Tensor]:
            before = [tf.identity(variable) for variable in variables]
            for variable, value in zip(variables, values, strict=False):
                variable.assign(value)
            return before

        self._exchange = exchange

    def batches(self, send: Callable[[Trajectory], Trajectory]) -> Iterator[Batch]:
        """Yields a batch for each round, after passing its rollout through `send`."""
        clock = self._context.clock
        self._collector.env.reset()
        rollout = self._collector.collect(self._steps)
        while True:
            with clock.measure("act"):
                self._policy.update_weights()
                acting_values = self._exchange([])
            playing = self._start()
            with clock.measure("act"):
                rollout, weights = self._corrected(mask_rewards(rollout, self._context))

            def wait(_: Any, playing: Any = playing) -> None:
                with clock.measure("simulate"):
                    playing.result()

            yield Batch(send(rollout), count_steps(rollout), weights=weights, feedback=wait)
            with clock.measure("act"):
                rollout = self._rollout_of(playing.result(), acting_values)

    def close(self) -> None:
        self._collector.is_cancelled = True
        if self._thread:
            self._thread.join(_SECONDS_TO_STOP)

    def _start(self) -> concurrent.futures.Future[Played]:
        """Uses a daemon thread, since an executor would wait at exit for a simulator that hangs."""
        future = concurrent.futures.Future[Played]()

        def play() -> None:
            try:
                future.set_result(self._collector.play(self._steps, Clock()))
            except BaseException as error:
                future.set_exception(error)

        self._thread = threading.Thread(target=play, name=BLOCKING_THREAD, daemon=True)
        self._thread.start()
        return future

    def _rollout_of(self, played: Played, acting_values: list[tf.Tensor]) -> Trajectory:
        with uninterrupted():
            present = self._exchange(acting_values)
            try:
                return self._collector.rollout_of(played)
            finally:
                self._exchange(present)

    def _corrected(self, rollout: Trajectory) -> tuple[Trajectory, np.ndarray]:
        present = self._policy.rollout_info(rollout.observation, rollout.action, [])
        log_ratio = present["log_probability"] - rollout.policy_info["log_probability"]
        weights = np.exp(np.minimum(log_ratio, np.log(_MAX_WEIGHT)), dtype=np.float32)
        return rollout._replace(policy_info=present), weights
