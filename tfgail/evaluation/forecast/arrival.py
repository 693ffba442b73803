"""How closely an episode comes to the states in which the recordings end."""

import numpy as np

_FOLDS, _MAX_ENDS = 5, 2000
# Directions in which all recorded states vary less than this hold only rounding.
_MIN_VARIANCE = 1e-3
# The ends are taken to vary by at least this fraction of the variance of all states.
_MIN_END_VARIANCE = 3e-3
# At this multiple of a held-out end's usual distance, an episode has half arrived.
_HALF_ARRIVED = 2.0


class Arrival:
    """Measures the Mahalanobis distance from the recorded ends.

    It weighs most what all ends have in common, such as an object that lies on its target, and
    ignores what they do not, such as where that target is.

    Args:
        ends: The features of each recording's last state. There must be at least `MIN_ENDS`.
        states: The features of a sample of all recorded states.
    """

    MIN_ENDS = _FOLDS

    def __init__(self, ends: np.ndarray, states: np.ndarray) -> None:
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
        varies = variances > _MIN_VARIANCE
        self._whitening = directions[:, varies] / np.sqrt(variances[varies])
        ends = ends[:_MAX_ENDS] @ self._whitening
        folds = np.arange(len(ends)) % _FOLDS
        held_out = [_distances(ends[folds == x], *_fit(ends[folds != x])) for x in range(_FOLDS)]
        # Identical ends would otherwise leave no room at all.
        self._usual = max(float(np.median(np.concatenate(held_out))), 1.0)
        self._gaussian = _fit(ends)

    def __call__(self, features: np.ndarray) -> float:
        """Returns how well the nearest of an episode's states matches the ends, from 0 to 1."""
        distance = _distances(features @ self._whitening, *self._gaussian).min()
        return float(1 / (1 + (distance / (_HALF_ARRIVED * self._usual)) ** 4))


def _fit(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the inverse of the covariance."""
    centred = ends - ends.mean(0)
    covariance = centred.T @ centred / (len(ends) - 1)
    return ends.mean(0), np.linalg.inv(covariance + _MIN_END_VARIANCE * np.eye(ends.shape[1]))


def _distances(points: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
    centred = points - mean
    return np.sqrt((centred @ precision * centred).sum(1) / max(len(mean), 1))
