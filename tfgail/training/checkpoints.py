"""Saves and restores an agent together with its run's state, and its feed's."""

import contextlib
import dataclasses
import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.core.errors import UserError, notice
from tfgail.core.run_state import Candidate, RunState
from tfgail.export.saved_model import check_finite
from tfgail.runtime import checksums, files
from tfgail.runtime.clock import Clock
from tfgail.storage import names, tracking
from tfgail.storage.migrations import positions

# From version 3, a checkpoint may hold an unfinished start, and candidates have a success rate.
FORMAT_VERSION = 3
_KEPT = 2


class Checkpoints:
    """A run's checkpoints: folders named `step-N`, each written atomically.

    The constructor restores the newest valid checkpoint, if there is one. As a hook, it saves
    periodically.

    Args:
        folder: The parent of the checkpoints.
        agent: The agent to save and restore.
        clock: Records the time that saving takes.
        seconds: The time between periodic saves.
        started: The `time.monotonic` at which this process's wall time began.

    Attributes:
        state: The run's state, restored or new.
        restored: The restored checkpoint's folder, or None.
        has_old_scores: Whether the restored candidates were scored by an earlier release.
        savers: Functions that are called with each new checkpoint's folder, to add files to it.
    """

    def __init__(
        self, folder: Path, agent: TFAgent, clock: Clock, *, seconds: float, started: float
    ) -> None:
        self._folder = folder
        self._agent = agent
        self._clock = clock
        self._seconds = seconds
        self._last_saved = time.monotonic()
        self.savers: list[Callable[[Path], None]] = []
        self._start: Any = None
        self.has_old_scores = False
        self.restored = self._newest_valid()
        self.state = self._restore(self.restored) if self.restored else RunState()
        self._time_zero = started - self.state.wall_seconds

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._time_zero

    def __call__(self, loss_info: LossInfo) -> None:
        if time.monotonic() - self._last_saved >= self._seconds:
            self.save()

    def include_in_start(self, part: Any) -> bool:
        """Stores `part` too while the start is unfinished, and returns whether it was restored."""
        is_stored = self.restored is not None and (self.restored / "start.index").exists()
        if self.restored and is_stored:
            with _mismatch_errors(self.restored):
                tracking.read(part, str(self.restored / "start"))
        self._start = part
        return is_stored

    def save(self) -> None:
        with self._clock.measure("checkpoint"):
            check_finite(names.named_variables(self._agent).values())
            self.state.wall_seconds = self.wall_seconds
            record = dataclasses.asdict(dataclasses.replace(self.state, candidates=[]))
            with files.replacing_folder(self._folder / f"step-{self.state.steps:012d}") as draft:
                tracking.write(self._agent, str(draft / "agent"))
                if self.state.start_steps is not None and self._start is not None:
                    tracking.write(self._start, str(draft / "start"))
                for rank, candidate in enumerate(self.state.candidates):
                    np.savez(draft / f"candidate-{rank}.npz", **candidate.weights)
                    fields = ("step", "score", "success")
                    record["candidates"].append({x: getattr(candidate, x) for x in fields})
                for saver in self.savers:
                    saver(draft)
                record["format_version"] = FORMAT_VERSION
                (draft / "state.json").write_text(json.dumps(record))
                checksums.write(draft)
            for old in self._saved()[:-_KEPT]:
                shutil.rmtree(old.rename(old.with_name(files.DRAFT + old.name)))
        self._last_saved = time.monotonic()

    def _saved(self) -> list[Path]:
        return sorted(self._folder.glob("step-*"))

    def _newest_valid(self) -> Path | None:
        saved = self._saved()
        valid = next((path for path in reversed(saved) if checksums.verify(path)), None)
        if valid is None:
            if saved:
                raise UserError(
                    f"Every checkpoint in {self._folder} is damaged. Delete that folder to start "
                    "again, or choose another --root_dir."
                )
            return None
        for path in saved[saved.index(valid) + 1 :]:
            notice(f"The checkpoint {path} is damaged, so the run goes back to {valid.name}.")
            shutil.rmtree(self._folder / "damaged", ignore_errors=True)
            path.rename(self._folder / "damaged")
        return valid

    def _restore(self, path: Path) -> RunState:
        record = files.read_json(path / "state.json", FORMAT_VERSION)
        version, candidates = record.pop("format_version"), []
        self.has_old_scores = version < FORMAT_VERSION
        with _mismatch_errors(path):
            tracking.read(self._agent, str(path / "agent"))
            for rank, candidate in enumerate(record.pop("candidates")):
                with np.load(path / f"candidate-{rank}.npz") as arrays:
                    keys = positions.policy_names(self._agent) if version < 2 else arrays
                    weights = dict(zip(keys, arrays.values(), strict=True))
                candidates.append(Candidate(**candidate, weights=weights))
        return RunState(**record, candidates=candidates)


def unfinished_start(folder: Path) -> Path | None:
    """Returns the newest checkpoint if it is one of a start that was not completed."""
    first = folder / f"step-{0:012d}"
    if list(folder.glob("step-*")) != [first] or not checksums.verify(first):
        return None
    state = files.read_json(first / "state.json", FORMAT_VERSION)
    return None if state.get("start_steps") is None else first


def restore_newest(folder: Path, agent: TFAgent) -> bool:
    """Restores the agent alone, changes no file, and returns whether there was a checkpoint."""
    path = next(filter(checksums.verify, sorted(folder.glob("step-*"), reverse=True)), None)
    if path is not None:
        files.read_json(path / "state.json", FORMAT_VERSION)
        with _mismatch_errors(path):
            tracking.read(agent, str(path / "agent"))
    return path is not None


@contextlib.contextmanager
def _mismatch_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (AssertionError, ValueError, tf.errors.OpError) as error:
        raise UserError(
            f"The networks in {path} do not fit these settings. Go back to the run's own, or "
            "start a new run from its policy with --init_from."
        ) from error
