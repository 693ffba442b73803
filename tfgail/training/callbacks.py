"""The hook that calls the user's callbacks."""

from collections.abc import Callable, Sequence
from typing import Any

from tf_agents.agents.tf_agent import LossInfo

from tfgail.agents.base import scalar_metrics
from tfgail.training.checkpoints import Checkpoints

Callback = Callable[[int, dict[str, float]], Any]


class Callbacks:
    """Gives each callback the step, the training metrics, and those of any new evaluation.

    Args:
        callbacks: The user's functions.
        checkpoints: The source of the run's state. If a callback raises, it saves first.
    """

    def __init__(self, callbacks: Sequence[Callback], checkpoints: Checkpoints) -> None:
        self._callbacks, self._checkpoints = callbacks, checkpoints
        self._reported_step = checkpoints.state.steps

    def __call__(self, loss_info: LossInfo) -> None:
        state = self._checkpoints.state
        metrics = {name: float(value) for name, value in scalar_metrics(loss_info).items()}
        if state.history and state.history[-1]["step"] > self._reported_step:
            metrics |= state.history[-1]
            self._reported_step = int(metrics.pop("step"))
        try:
            for callback in self._callbacks:
                callback(state.steps, dict(metrics))
        except Exception:
            self._checkpoints.save()
            raise
