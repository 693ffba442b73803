"""Works out which trials a record lacks, and runs them, each on one core."""

import concurrent.futures
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import workers
from benchmarks.grid import figures
from benchmarks.grid.record import Figures, Record, Trial
from benchmarks.grid.rows import LONG_RATIO, RACE_RATIO, ROWS, Row, Tier

Plan = Iterator[tuple[Trial, dict[str, Any]]]


def complete(
    record: Record,
    rows: Sequence[Row],
    tier: Tier,
    data: Path,
    peers: Sequence[str],
    python: Path | None,
) -> None:
    """`peers` are the methods of `imitation` to run, and `python` is that of its environment."""
    with workers.pool(len(os.sched_getaffinity(0))) as pool:
        # Each stage's plan reads the results of those before it.
        for plan in (
            _baselines(record, rows),
            _ours(record, rows, tier),
            _theirs(record, rows, tier, peers, python),
        ):
            futures = {pool.submit(_run, trial, data, **rest): trial for trial, rest in plan}
            try:
                for future in concurrent.futures.as_completed(futures):
                    record.add(futures[future], future.result())
                    print("Finished", *futures[future], sep=" | ", flush=True)
            except BaseException:
                pool.shutdown(cancel_futures=True)
                raise


def _baselines(record: Record, rows: Sequence[Row]) -> Plan:
    yield from (
        (Trial(r.name, "baselines", 0), {}) for r in rows if not record.of(r.name, "baselines")
    )


def _ours(record: Record, rows: Sequence[Row], tier: Tier) -> Plan:
    for seed in range(tier.seeds):
        for row in rows:
            clones = not (row.state_only or row.races)
            for method in ("tfgail", "tfgail_bc") if clones else ("tfgail",):
                if (trial := Trial(row.name, method, seed)) not in record.trials:
                    yield trial, {"baselines": record.of(row.name, "baselines")[0]}


def _theirs(
    record: Record, rows: Sequence[Row], tier: Tier, methods: Sequence[str], python: Path | None
) -> Plan:
    """The longest first, so that no core is left with one at the end."""
    plan: list[tuple[Trial, dict[str, Any]]] = []
    for row in rows:
        ratios, key = [1, LONG_RATIO], "seconds"
        if row.races:
            ratios, key = [1, RACE_RATIO], "finishing_time"
        seconds = min(figures.usual_seconds(record, row.name, k) for k in (key, "seconds"))
        for seed in range(tier.peer_seeds):
            times = {r: r * seconds for r in ratios[: 2 if seed < tier.long_seeds else 1]}
            for method in (name for name in row.peers if name in methods):
                trial = Trial(row.name, f"imitation_{method}", seed)
                if len(record.trials.get(trial, {}).get("at", ())) < len(times):
                    baselines = record.of(row.name, "baselines")[0]
                    plan.append((trial, {"baselines": baselines, "python": python, "times": times}))
    yield from sorted(plan, key=lambda item: -max(item[1]["times"].values()))


def _run(trial: Trial, data: Path, baselines: Figures | None = None, **rest: Any) -> Figures:
    """In a worker, which alone imports TensorFlow."""
    from benchmarks.grid import ours, peer, referee

    row = next(row for row in ROWS if row.name == trial.row)
    if baselines is None:
        return referee.Referee(row, data).baselines()
    score = functools.partial(figures.scored, baselines)
    side, _, method = trial.method.partition("_")
    if side == "imitation":
        return peer.train(row, method, trial.seed, data, score, **rest)
    return ours.train(ours.cloning(row) if method else row, trial.seed, data, score)
