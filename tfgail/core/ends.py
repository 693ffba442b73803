"""The one definition of how an episode ends, in TF-Agents' terms.

An episode's last step leads to a `LAST` time step. If the task terminated, that step's discount
is 0 and nothing follows. At a time limit it is 1, and values bootstrap from the final
observation. The frame that starts from a `LAST` time step is a boundary: it holds the final
observation, its action did nothing, and nobody may learn from it.
"""

from typing import Any

import numpy as np
from tf_agents.trajectories import time_step as ts

FIRST, MID, LAST = (int(t) for t in (ts.StepType.FIRST, ts.StepType.MID, ts.StepType.LAST))


def is_step(step_type: Any) -> Any:
    """Returns whether a frame is a real step, and not a boundary."""
    return step_type != LAST


def is_termination(next_step_type: Any, discount: Any) -> Any:
    """Returns whether a step ended the task itself, as opposed to running out of time."""
    return (next_step_type == LAST) & (discount == 0)


def step_type_and_discount(
    restarted: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Translates Gymnasium's flags. A termination on the limit's very step is a termination."""
    step_type = (MID - restarted.astype(np.int32)) + (terminated | truncated)
    return step_type, (~terminated).astype(np.float32)
