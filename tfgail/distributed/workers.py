"""Synchronises the replicas and workers of a `tf.distribute` strategy."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.adapters.distribute_internals import worker_index
from tfgail.agents.episode_ends import call_with_true_ends
from tfgail.core.errors import UserError
from tfgail.core.run_state import RunState
from tfgail.ops import replicas
from tfgail.runtime import interrupts


def _summed(loss_info: LossInfo) -> LossInfo:
    """Sums over the replicas, as float32, since one all-reduce takes one dtype."""
    as_floats = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), loss_info)
    return replicas.summed(as_floats)


class Workers:
    """The processes that train one agent. With the default strategy, its methods do nothing.

    Args:
        strategy: The distribution strategy.

    Attributes:
        replicas: The number of replicas over all workers.
        count: The number of worker processes.
        index: This worker's index. The chief has 0, and only it reads and writes the run folder.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.replicas = strategy.num_replicas_in_sync
        self._variables: list[tf.Variable] = []
        self.count, self.index, self._local_replicas = 1, 0, 1
        if self.replicas > 1:
            self._local_replicas = len(strategy.extended.worker_devices)
            self.count = self.replicas // self._local_replicas
            self.index = worker_index(strategy)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Enters the strategy's scope, in which the agent must be built."""

        def track(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            self._variables.append(create(**arguments))
            return self._variables[-1]

        if self.replicas == 1:
            yield
            return
        with self.collective_errors(), self._strategy.scope(), tf.variable_creator_scope(track):
            yield

    @contextlib.contextmanager
    def collective_errors(self) -> Iterator[None]:
        """Turns the failure of a collective operation within the block into a `UserError`."""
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
        """Returns a function like `agent.train` that splits a batch over this worker's replicas."""
        if self.replicas == 1:
            return lambda experience, weights=None: call_with_true_ends(
                agent, agent.train, experience, weights
            )

        def train(experience: Any, weights: Any = None) -> LossInfo:
            def shard(context: Any) -> Any:
                index = context.replica_id_in_sync_group % self._local_replicas
                return tf.nest.map_structure(
                    lambda x: x if x is None else tf.split(x, self._local_replicas)[index],
                    (experience, weights),
                )

            shards = self._strategy.experimental_distribute_values_from_function(shard)
            return self._first(self._strategy.run(lambda x: _summed(agent.train(*x)), [shards]))

        return train

    def check_same_settings(self, settings: Any) -> None:
        """Raises a `UserError` unless all workers pass equal settings."""
        if self.count > 1:
            checksum = zlib.crc32(repr(settings).encode())
            if self._all_reduce([checksum])[0] != checksum * self.count:
                raise UserError(
                    "The workers' settings or demonstrations differ. Give all the same command."
                )

    def from_chief(self, text: str) -> str:
        """Returns the text that the chief passes."""
        if self.count == 1:
            return text
        own = np.frombuffer(text.encode(), np.uint8)
        with self.collective_errors():
            (length,) = self._all_reduce([len(own) * (self.index == 0)])
            sent = self._all_reduce(np.zeros(int(length)) if self.index else own)
        return sent.astype(np.uint8).tobytes().decode()

    def sync_from_chief(self, state: RunState) -> None:
        """Broadcasts the chief's step and variables, which may come from a checkpoint."""
        if self.count == 1:
            return
        is_chief = self.index == 0
        steps, stopped = self._all_reduce(np.array([state.steps, state.stopped_early]) * is_chief)
        state.steps, state.stopped_early = int(steps), bool(stopped)
        for variable in self._variables if not state.stopped_early else ():
            value = self._all_reduce(np.ravel(variable.numpy()) * is_chief)
            variable.assign(value.reshape(variable.shape).astype(variable.dtype.as_numpy_dtype))

    @contextlib.contextmanager
    def synchronized_stop(self, state: RunState) -> Iterator[list[Callable[[LossInfo], None]]]:
        """Yields hooks that stop all workers at the same step, on an early stop or any signal."""
        if self.count == 1:
            yield []
            return

        def sync_stop(_: LossInfo) -> None:
            stopped, interrupted = self._all_reduce([state.stopped_early, len(signals)])
            state.stopped_early = bool(stopped)
            if interrupted:
                raise KeyboardInterrupt

        with interrupts.uninterrupted() as signals:
            yield [sync_stop]

    def _all_reduce(self, values: Any) -> np.ndarray:
        """Returns the sum of `values` over the workers."""
        return self._sum(tf.constant(np.asarray(values, float))).numpy()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64)], autograph=False)
    def _sum(self, values: tf.Tensor) -> tf.Tensor:
        return (
            self._first(self._strategy.run(lambda: replicas.summed(tf.identity(values))))
            / self._local_replicas
        )

    def _first(self, per_replica: Any) -> Any:
        return self._strategy.experimental_local_results(per_replica)[0]
