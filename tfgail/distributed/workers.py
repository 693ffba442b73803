"""Keeps the replicas and workers of a `tf.distribute` strategy in step."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.core.errors import UserError
from tfgail.core.run_state import RunState
from tfgail.ops import replicas
from tfgail.runtime import interrupts


def _summed(loss_info: LossInfo) -> LossInfo:
    """One reduction takes one type of number."""
    alike = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), loss_info)
    return replicas.summed(alike)


class Workers:
    """With the default strategy there is one, and every method does next to nothing.

    Attributes:
        count: Of processes.
        index: This one's. The chief has 0, and it alone reads and writes the run folder.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.replicas = strategy.num_replicas_in_sync
        self._variables: list[tf.Variable] = []
        self.count, self.index, self._own = 1, 0, 1
        if self.replicas > 1:
            self._own = len(strategy.extended.worker_devices)
            self.count = self.replicas // self._own
            self.index = getattr(strategy.extended, "_id_in_cluster", 0)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For building the agent."""

        def remember(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            self._variables.append(create(**arguments))
            return self._variables[-1]

        if self.replicas == 1:
            yield
            return
        with self.together(), self._strategy.scope(), tf.variable_creator_scope(remember):
            yield

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """For anything that may wait for another worker."""
        try:
            yield
        except tf.errors.OpError as error:
            if self.count == 1 or "ollective" not in str(error):
                raise
            raise UserError(
                "Another worker has stopped or cannot be reached. Start them all again, and they "
                "resume from the last checkpoint."
            ) from error

    def trainer(self, agent: TFAgent) -> Callable[..., LossInfo]:
        """Like `agent.train`, on this worker's part of a batch."""
        if self.replicas == 1:
            return agent.train

        def train(experience: Any, weights: Any = None) -> LossInfo:
            def part(context: Any) -> Any:
                place = context.replica_id_in_sync_group % self._own
                return tf.nest.map_structure(
                    lambda x: x if x is None else tf.split(x, self._own)[place],
                    (experience, weights),
                )

            parts = self._strategy.experimental_distribute_values_from_function(part)
            return self._first(self._strategy.run(lambda x: _summed(agent.train(*x)), [parts]))

        return train

    def check_alike(self, settings: Any) -> None:
        if self.count > 1:
            mark = zlib.crc32(repr(settings).encode())
            if self._total([mark])[0] != mark * self.count:
                raise UserError(
                    "The workers' settings or demonstrations differ. Give all the same command."
                )

    def follow_chief(self, state: RunState) -> None:
        """Hands on the chief's step and variables, which may come from a checkpoint."""
        if self.count == 1:
            return
        is_chief = self.index == 0
        steps, stopped = self._total(np.array([state.steps, state.stopped_early]) * is_chief)
        state.steps, state.stopped_early = int(steps), bool(stopped)
        for variable in self._variables if not state.stopped_early else ():
            value = self._total(np.ravel(variable.numpy()) * is_chief)
            variable.assign(value.reshape(variable.shape).astype(variable.dtype.as_numpy_dtype))

    @contextlib.contextmanager
    def stopping_together(self, state: RunState) -> Iterator[list[Callable[[LossInfo], None]]]:
        """Yields hooks by which an early stop, or a signal to any one, stops all after one step."""
        if self.count == 1:
            yield []
            return

        def agree(_: LossInfo) -> None:
            stopped, interrupted = self._total([state.stopped_early, len(signals)])
            state.stopped_early = bool(stopped)
            if interrupted:
                raise KeyboardInterrupt

        with interrupts.uninterrupted() as signals:
            yield [agree]

    def _total(self, values: Any) -> np.ndarray:
        """The sum over the workers."""
        return self._sum(tf.constant(np.asarray(values, float))).numpy()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64)], autograph=False)
    def _sum(self, values: tf.Tensor) -> tf.Tensor:
        return (
            self._first(self._strategy.run(lambda: replicas.summed(tf.identity(values))))
            / self._own
        )

    def _first(self, per_replica: Any) -> Any:
        return self._strategy.experimental_local_results(per_replica)[0]
