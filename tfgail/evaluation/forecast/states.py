"""The recorded states as a table, and the features in which states are compared."""

import math
from typing import Any

import numpy as np

from tfgail.core import angles
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.episode import leaves
from tfgail.core.features import has_images
from tfgail.data.cleaning.signals import is_tabled, table_of


class RecordedStates:
    """The numbers of the demonstrated observations. Text is carried along, and never compared.

    Args:
        demonstrations: Episodes for which `can_describe` holds.

    Attributes:
        table: The observations, with one row for each step.
        periods: One turn of each column that is an angle, and otherwise 0.
    """

    def __init__(self, demonstrations: Demonstrations) -> None:
        self.table = table = table_of(demonstrations, "observations")
        self.periods = periods_of(demonstrations, "observations", table.columns)
        unscaled = self._unscaled(table.at(table.sampled_rows()))
        self._mean, deviation = unscaled.mean(0), unscaled.std(0)
        # A column that barely moves holds only rounding, and a rare flag must not outweigh all.
        self._scale = np.where(deviation > 1e-5 * (1 + np.abs(self._mean)), deviation, np.inf)
        is_flag = np.flatnonzero(table.is_choice & (self.periods == 0))
        self._scale[is_flag] = np.maximum(self._scale[is_flag], np.ptp(unscaled, 0)[is_flag] / 2)

    @staticmethod
    def can_describe(demonstrations: Demonstrations, observation_spec: Any) -> bool:
        """Returns whether distances between these observations mean something.

        They do not for images, or for an index among many states.
        """
        parts = leaves(demonstrations.episodes[0].observations)
        if has_images(observation_spec):
            return False
        if not all(is_tabled(x) or x.dtype == object for x in parts):
            return False
        table = table_of(demonstrations, "observations")
        is_index = [
            parts[x.leaf].dtype.kind != "f" and parts[x.leaf].ndim == 1 for x in table.columns
        ]
        return bool(table.columns) and not (is_index & ~table.is_choice).any()

    def features(self, rows: np.ndarray) -> np.ndarray:
        """Standardises rows of numbers. An angle becomes its sine and its cosine."""
        return ((self._unscaled(rows) - self._mean) / self._scale).astype(np.float32)

    def _unscaled(self, rows: np.ndarray) -> np.ndarray:
        is_angle = self.periods > 0
        phases = 2 * math.pi * rows[:, is_angle] / self.periods[is_angle]
        rows = np.array(rows, np.float64)
        rows[:, is_angle] = np.sin(phases)
        return np.hstack([rows, np.cos(phases)])


def periods_of(demonstrations: Demonstrations, field: str, columns: Any) -> np.ndarray:
    """Returns one turn of each of a table's columns that is an angle, and otherwise 0."""
    listed = angles.angles_of(metadata_of(demonstrations).angles, field)
    turns = {(angle.path, angle.element): angle.period for angle in listed}
    return np.array([turns.get((column.path, column.element), 0.0) for column in columns])


def numbers_of(batch: Any) -> np.ndarray:
    """Returns a batch of observations or actions as the rows of a table."""
    arrays = [np.asarray(x) for x in leaves(batch) if x.dtype != object]
    return np.hstack([x.reshape(len(x), -1) for x in arrays]).astype(np.float64)
