"""Steps an EnvPool through its private interface."""

import operator
from typing import Any

import numpy as np

_OUTPUTS = ("obs", "reward", "done", "elapsed_step")


class RawStepper:
    """Bypasses EnvPool's `step`, whose packing of results costs more than a small task's physics.

    Args:
        pool: The result of `envpool.make_gymnasium`.
        num_envs: The pool's batch size.
    """

    def __init__(self, pool: Any, num_envs: int) -> None:
        self._pool = pool
        self._ids = np.arange(num_envs, dtype=np.int32)
        self._dtype = pool.spec.action_array_spec["action"].dtype
        self._outputs = operator.itemgetter(*map(pool._state_keys.index, _OUTPUTS))

    def __call__(self, action: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the observations, the rewards, the done flags and each episode's step count."""
        self._pool._send([self._ids, self._ids, action.astype(self._dtype, order="C")])
        return self._outputs(self._pool._recv())
