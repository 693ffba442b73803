"""Runs the trials that a record lacks, each in a fresh process on cores of its own."""

import concurrent.futures
import json
import os
import queue
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tfgail
from benchmarks.harness.flags import Options
from benchmarks.harness.processes import call
from benchmarks.harness.record import Figures, Record, Trial


def trials(options: Options, methods: Sequence[str] = ("tfgail",)) -> list[Trial]:
    """Returns every combination of the chosen rows and seeds with the methods."""
    return [Trial(row, x, seed) for seed in options.seeds for row in options.rows for x in methods]


def record_of(options: Options) -> Record:
    return Record(options.out)


def complete(
    measure: Callable[[Trial, Options], Figures], wanted: Iterable[Trial], options: Options
) -> Record:
    """Records `measure(trial, options)` for each trial that is missing, so a command resumes."""
    record, cores = record_of(options), sorted(os.sched_getaffinity(0))
    shares: queue.Queue[list[int]] = queue.Queue()
    for job in range(options.jobs):
        shares.put(cores[job :: options.jobs] or cores)

    def run(trial: Trial) -> None:
        share = shares.get()
        try:
            figures = call(measure, trial, options, cores=share, checkout=options.checkout)
        finally:
            shares.put(share)
        record.add(trial, figures)
        print(*trial, json.dumps(figures)[:200], sep=" | ", file=sys.stderr, flush=True)

    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(run, [trial for trial in wanted if trial not in record.trials]))
    return record


def train(
    trial: Trial,
    options: Options,
    presets: str | Sequence[str],
    bindings: Sequence[str] = (),
    **settings: Any,
) -> Any:
    """Calls `tfgail.train` with the trial's seed and folder."""
    folder = options.runs / re.sub(r"\W+", "-", " ".join(map(str, trial)))
    settings = {"root_dir": folder, "seed": trial.seed, "animation": False} | settings
    return tfgail.train(presets, [*bindings, *options.gin_param], **settings)
