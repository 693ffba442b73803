"""Maths over the replicas of a `tf.distribute` strategy. Outside of one, it changes nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

# The aggregation of a variable that every replica gives the same update.
IDENTICAL = tf.VariableAggregation.ONLY_FIRST_REPLICA


def count() -> int:
    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def summed(nest: Any) -> Any:
    if count() == 1:
        return nest
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, nest)


def gathered(rows: tf.Tensor) -> tf.Tensor:
    return rows if count() == 1 else tf.distribute.get_replica_context().all_gather(rows, 0)


def fraction_of(weights: tf.Tensor) -> tf.Tensor | float:
    """Times a weighted mean over this replica's rows, it sums to the mean over all rows."""
    if count() == 1:
        return 1.0
    own = tf.reduce_sum(weights)
    return tf.math.divide_no_nan(own, summed(own))


def once(value: tf.Tensor) -> tf.Tensor:
    """Returns zero on all replicas but one, so that their sum is `value`."""
    return value if count() == 1 else value * tf.cast(_index() == 0, value.dtype)


def own_rows(draw: Callable[[Any], tf.Tensor], shape: Any) -> tf.Tensor:
    """This replica's part of a random draw for the whole batch, so that replicas change nothing."""
    if count() == 1:
        return draw(shape)
    return draw(tf.concat([[count()], shape], 0))[_index()]


def update_each(variables: Sequence[Any], update: Callable[..., Any], value: tf.Tensor) -> None:
    """Calls `update(variable, value)` on each copy of each variable."""

    def on_all(strategy: Any, shared: Any) -> None:
        shared = strategy.experimental_local_results(shared)[0]
        for variable in variables:
            strategy.extended.update(variable, update, (shared,))

    if tf.distribute.has_strategy():
        return tf.distribute.get_replica_context().merge_call(on_all, (value,))
    for variable in variables:
        update(variable, value)


def _index() -> tf.Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group
