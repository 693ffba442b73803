"""The progress bar and the TensorBoard log."""

import math
import sys
import time
from pathlib import Path
from typing import Any

import tensorflow as tf
import tree
from tf_agents.agents.tf_agent import LossInfo
from tqdm import tqdm

from tfgail.training.state import RunState

_SECONDS_BETWEEN_SCALARS = 0.5


class Monitor:
    """A hook, and a context manager that closes both outputs."""

    def __init__(self, folder: Path, state: RunState, steps: int) -> None:
        self._state = state
        self._writer = tf.summary.create_file_writer(str(folder))
        self._last_written = -math.inf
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
        self._bar.update(min(self._state.steps, self._bar.total) - self._bar.n)
        if time.monotonic() - self._last_written >= _SECONDS_BETWEEN_SCALARS:
            self._last_written = time.monotonic()
            scalars = {
                "/".join(map(str, path)): value
                for path, value in tree.flatten_with_path(loss_info.extra)
                if tf.is_tensor(value) and value.shape.rank == 0
            }
            self._write("train", {"loss": tf.reduce_mean(loss_info.loss), **scalars})

    def report(self, figures: dict[str, float]) -> None:
        """Shows an evaluation."""
        self._write("eval", figures)
        self._bar.set_postfix({name: f"{value:.4g}" for name, value in figures.items()}, False)

    def _write(self, group: str, scalars: dict[str, Any]) -> None:
        with self._writer.as_default():
            for name, value in scalars.items():
                tf.summary.scalar(f"{group}/{name}", value, self._state.steps)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._writer.close()
