"""What a policy's greedy actions on the recorded observations say about the demonstrator."""

from typing import NamedTuple

import numpy as np
from tf_agents.policies.py_policy import PyPolicy

from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.episode import leaves
from tfgail.evaluation.replay import leading_steps, relabel

_EPISODES, _STEPS = 16, 200
# Below this fraction of wrong choices or of unexplained variance, there is nothing to draw from.
_MIN_UNEXPLAINED = 0.1
# A greedy policy that takes the commonest choice this much more often than recorded will freeze.
_EXCESS_OF_COMMONEST = 0.15


class Replayed(NamedTuple):
    """The recorded and the greedy values of each array of the action, as [N, *shape]."""

    recorded: list[np.ndarray]
    greedy: list[np.ndarray]

    @classmethod
    def of(cls, policy: PyPolicy, demonstrations: Demonstrations) -> "Replayed":
        shown = leading_steps(demonstrations, _EPISODES, _STEPS)
        arrays = range(len(leaves(shown.episodes[0].actions)))
        both = shown, relabel(policy, shown)
        return cls(*([column(side, "actions", index) for index in arrays] for side in both))

    @property
    def has_numbers(self) -> bool:
        return any(x.dtype.kind == "f" for x in self.recorded)

    @property
    def misses_variety(self) -> bool:
        """Whether the recorded actions vary in a way that the greedy ones do not follow."""
        for recorded, greedy in self._columns():
            if recorded.dtype.kind != "f":
                unexplained = np.mean(recorded != greedy)
            else:
                unexplained = np.square(recorded - greedy).mean() / max(recorded.var(), 1e-12)
            if unexplained > _MIN_UNEXPLAINED:
                return True
        return False

    @property
    def waits_too_much(self) -> bool:
        """Whether a policy that has learned something prefers the commonest choice to all else."""
        for recorded, greedy in self._columns():
            if recorded.dtype.kind == "f":
                continue
            values, counts = np.unique(recorded, return_counts=True)
            share = counts.max() / len(recorded)
            excess = np.mean(greedy == values[counts.argmax()]) - share
            by_chance = 3 * np.sqrt(share * (1 - share) / len(recorded))
            if excess > _EXCESS_OF_COMMONEST and np.mean(recorded == greedy) > share + by_chance:
                return True
        return False

    def _columns(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            pair
            for arrays in zip(self.recorded, self.greedy, strict=True)
            for pair in zip(*(x.reshape(len(x), -1).T for x in arrays), strict=True)
        ]
