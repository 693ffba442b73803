"""Plays a predicted chunk of actions one step at a time."""

from typing import Any

import tensorflow as tf

from tfgail.core.ends import FIRST


class ActionQueue:
    """Takes the first `steps` actions of a plan in turn, and then accepts the next plan.

    Attributes:
        state_spec: The queued flat actions under "plan", and under "planned" which are real.
    """

    def __init__(self, steps: int, action_width: int) -> None:
        self.steps = steps
        self.state_spec: dict[str, Any] = {}
        if steps > 1:
            self.state_spec["plan"] = tf.TensorSpec([steps - 1, action_width])
            self.state_spec["planned"] = tf.TensorSpec([steps - 1])

    def __call__(self, plan: tf.Tensor, step_type: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        """Returns the action and the next state. `step_type` is [B], and `FIRST` clears a row."""
        if self.steps == 1:
            return plan[:, 0], {}
        continues = tf.cast(step_type != FIRST, tf.float32)[:, None]
        planned = tf.pad(state["planned"] * continues, [[0, 0], [0, 1]])
        keep, queued = planned[:, :1], tf.pad(state["plan"], [[0, 0], [0, 1], [0, 0]])
        plan = keep[..., None] * queued + (1 - keep[..., None]) * plan[:, : self.steps]
        return plan[:, 0], {"plan": plan[:, 1:], "planned": keep * planned[:, 1:] + (1 - keep)}
