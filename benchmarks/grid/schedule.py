"""Works out which trials a record lacks, and runs them, each on one core."""

import concurrent.futures
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import workers
from benchmarks.grid import figures
from benchmarks.grid.record import Figures, Record, Trial
from benchmarks.grid.rows import ROWS, Row


def complete(
    record: Record, rows: Sequence[Row], seeds: Sequence[int], data: Path, python: Path | None
) -> None:
    """`python` is that of the environment of `imitation`, or None to leave it out."""
    ours = [Trial(row.name, "baselines", 0) for row in rows]
    for row in rows:
        clones = not row.state_only and "step_budget" not in row.flags
        methods = ("tfgail", "tfgail_bc") if clones else ("tfgail",)
        ours += [Trial(row.name, method, seed) for seed in seeds for method in methods]
    with workers.pool(len(os.sched_getaffinity(0))) as pool:
        _run_missing(pool, record, data, dict.fromkeys(ours, ()))
        theirs = {
            Trial(row.name, "imitation", seed): (python, figures.usual_seconds(record, row.name))
            for row in rows
            for seed in seeds
            if python and row.has_peer
        }
        _run_missing(pool, record, data, theirs)


def _run_missing(pool: Any, record: Record, data: Path, trials: dict[Trial, Any]) -> None:
    futures = {
        pool.submit(run, trial, data, *arguments): trial
        for trial, arguments in trials.items()
        if trial not in record.trials
    }
    try:
        for future in concurrent.futures.as_completed(futures):
            record.add(futures[future], future.result())
            print("Finished", *futures[future], sep=" | ", flush=True)
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise


def run(trial: Trial, data: Path, *arguments: Any) -> Figures:
    """In a worker, which alone imports TensorFlow."""
    from benchmarks.grid import ours, peer, referee

    row = next(row for row in ROWS if row.name == trial.row)
    if trial.method == "baselines":
        return referee.Referee(row, data).baselines()
    if trial.method == "imitation":
        return peer.train(row, trial.seed, data, *arguments)
    return ours.train(ours.cloning(row) if trial.method == "tfgail_bc" else row, trial.seed, data)
