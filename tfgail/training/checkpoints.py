"""Saves and restores an agent together with its run's state."""

import dataclasses
import json
import shutil
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.core import files
from tfgail.core.errors import UserError
from tfgail.training.state import Candidate, RunState

FORMAT_VERSION = 1
_KEPT = 2


class Checkpoints:
    """Folders named `step-N`, each written whole. As a hook, it saves every `seconds`."""

    def __init__(self, folder: Path, agent: TFAgent, *, seconds: float, started: float) -> None:
        """Restores the newest checkpoint, if there is one. `started` is a `time.monotonic`."""
        self._folder = folder
        self._checkpoint = tf.train.Checkpoint(agent=agent)
        self._seconds = seconds
        self._last_saved = time.monotonic()
        saved = self._saved()
        self.resumed = bool(saved)
        self.state = self._restore(saved[-1]) if saved else RunState()
        self._time_zero = started - self.state.wall_seconds

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._time_zero

    def __call__(self, loss_info: LossInfo) -> None:
        if time.monotonic() - self._last_saved >= self._seconds:
            self.save()

    def save(self) -> None:
        self.state.wall_seconds = self.wall_seconds
        record = dataclasses.asdict(self.state)
        with files.replacing_folder(self._folder / f"step-{self.state.steps:012d}") as draft:
            self._checkpoint.write(str(draft / "agent"))
            for rank, candidate in enumerate(record["candidates"]):
                np.savez(draft / f"candidate-{rank}.npz", *candidate.pop("weights"))
            files.write_json(draft / "state.json", {"format_version": FORMAT_VERSION, **record})
        for old in self._saved()[:-_KEPT]:
            shutil.rmtree(old)
        self._last_saved = time.monotonic()

    def _saved(self) -> list[Path]:
        return sorted(self._folder.glob("step-*"))

    def _restore(self, path: Path) -> RunState:
        try:
            record = json.loads((path / "state.json").read_text(encoding="utf-8"))
            if record.pop("format_version") > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer tfgail. Upgrade to open it.")
            candidates = []
            for rank, candidate in enumerate(record.pop("candidates")):
                with np.load(path / f"candidate-{rank}.npz") as arrays:
                    candidates.append(Candidate(**candidate, weights=list(arrays.values())))
            # Optimisers make their variables at the first update, and are restored then.
            self._checkpoint.read(str(path / "agent")).expect_partial()
            return RunState(**record, candidates=candidates)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"The checkpoint {path} is damaged ({type(error).__name__}). "
                "Delete that folder to go back to the one before."
            ) from error
