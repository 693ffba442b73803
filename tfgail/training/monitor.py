"""The progress bar, the TensorBoard log, and the report's curves."""

import math
import sys
import time
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.summary_pb2 import Summary
from tf_agents.agents.tf_agent import LossInfo
from tqdm import tqdm

from tfgail.agents.base import scalar_metrics
from tfgail.core.errors import notice
from tfgail.core.run_state import RunState
from tfgail.runtime.clock import Clock

_SECONDS_BETWEEN_SCALARS = 2.0
_CURVE_POINTS = 200


class Monitor:
    """A hook that logs training metrics. As a context manager, it closes the bar and the log.

    Args:
        folder: The TensorBoard log folder.
        state: The run's state, to whose `curves` it appends.
        steps: The length of the run.
        clock: Records the time that logging takes.
    """

    def __init__(self, folder: Path, state: RunState, steps: int, clock: Clock) -> None:
        self._clock = clock
        self._state = state
        self._writer = tf.summary.create_file_writer(str(folder))
        self._last_written = -math.inf
        self._warned = False
        self._latest: dict[str, str] = {}
        self._bar = tqdm(
            total=max(steps, state.steps),
            initial=state.steps,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )

    def __call__(self, loss_info: LossInfo) -> None:
        with self._clock.measure("log"):
            self._log(loss_info)

    def set_total(self, steps: int) -> None:
        """Changes the length of the run."""
        self._bar.total = max(steps, self._state.steps, 1)

    def _log(self, loss_info: LossInfo) -> None:
        self._show()
        self._bar.update(min(self._state.steps, self._bar.total) - self._bar.n)
        curves, step = self._state.curves, self._state.steps
        due = not curves or step - curves[-1]["step"] >= self._bar.total / _CURVE_POINTS
        if not due and time.monotonic() - self._last_written < _SECONDS_BETWEEN_SCALARS:
            return
        self._last_written = time.monotonic()
        scalars = {name: float(value) for name, value in scalar_metrics(loss_info).items()}
        self._write("train", scalars)
        if scalars.get("nonfinite_gradients") and not self._warned:
            self._warned = True
            notice(
                f"{scalars['nonfinite_gradients']:,.0f} gradient values were NaN or infinite, and "
                "were zeroed. summary.json has the total."
            )
        if due:
            curves.append({"step": step} | {k: v for k, v in scalars.items() if math.isfinite(v)})

    def report(self, metrics: dict[str, float]) -> None:
        """Logs an evaluation's metrics, and shows them beside the progress bar."""
        self._write("eval", metrics)
        self._latest = {name: f"{value:.4g}" for name, value in metrics.items()}
        self._show()

    def _show(self) -> None:
        """Shows the latest metrics, and the steps of training and selection together."""
        state, shown = self._state, dict(self._latest)
        if state.evaluation_steps:
            shown["all_steps"] = tqdm.format_sizeof(state.steps + state.evaluation_steps)
        self._bar.set_postfix(shown, False)

    def _write(self, group: str, scalars: dict[str, Any]) -> None:
        """Writes one event, since an op for each scalar would cost more than a small update."""
        values = [
            Summary.Value(tag=f"{group}/{name}", simple_value=value)
            for name, value in scalars.items()
        ]
        with self._writer.as_default():
            data = Summary(value=values).SerializeToString()
            tf.summary.experimental.write_raw_pb(data, self._state.steps)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._writer.close()
