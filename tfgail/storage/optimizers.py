"""Builds an optimiser so that its stored state does not depend on attribute names."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.storage import names, tracking
from tfgail.storage.migrations import positions


def build(optimizer: Any, variables: Sequence[tf.Variable], owners: Sequence[Any]) -> None:
    """Makes the optimiser's slots now; doing so in the first update traces every caller twice.

    Keras' newer optimisers store their slots by position, so the positions follow the names that
    the variables have in their `owners`.
    """
    if not isinstance(optimizer, tf.keras.optimizers.Optimizer):
        tracking.create_slots(optimizer, variables)
        return tracking.exclude_settings(optimizer)
    named = [x for owner in owners for _, x in sorted(names.named_variables(owner).items())]
    is_built = tracking.is_built(optimizer)
    optimizer.build(ordered := names.in_order_of(named, variables))
    # An optimiser that its user has built keeps the user's order in every format.
    earlier = functools.partial(positions.earlier_places, owners, variables, ordered)
    return tracking.exclude_settings(optimizer, None if is_built else earlier)
