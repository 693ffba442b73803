"""tfgail's side of the grid."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.grid.record import Figures
from benchmarks.grid.referee import Referee, Snapshot
from benchmarks.grid.rows import Row
from tfgail import config
from tfgail.policies.py_policies import as_py_policy
from tfgail.policies.served import ServedPolicy


def train(row: Row, seed: int, data: Path, score: Callable[[float], float]) -> Figures:
    """The time runs from the settings to the export, and so leaves out the imports alone."""
    referee, snapshots = Referee(row, data), []
    with tempfile.TemporaryDirectory() as root:
        flags = {"env": row.env, "demos": str(data / row.demos), "seed": seed, "root_dir": root}
        start = time.perf_counter()
        run = config.prepare_run(row.presets, [], {**flags, **row.flags, "final_episodes": 0})

        def keep(_: object) -> None:
            policy = as_py_policy(run.components.agent.policy, seed)
            seconds = time.perf_counter() - start
            snapshots.append(Snapshot(seconds, lambda step: policy.action(step).action))

        summary = config.execute(run, [keep] if row.races else [])
        figures: Figures = {"seconds": round(time.perf_counter() - start, 1)}
        served = ServedPolicy(root)
        served.check_fits(referee.task.observation_spec, referee.task.action_spec)
        figures |= referee.measure(served, seed)
    figures |= {name: summary[name] for name in ("env_steps", "evaluation_steps", "selected_step")}
    if row.races:
        figures["finishing_time"] = referee.finishing_time(snapshots, seed, score)
    judged = [entry for entry in summary["history"] if "distance" in entry]
    if judged:
        figures["checkpoints"] = {
            name: [round(entry[name], digits) for entry in judged]
            for name, digits in (("step", 0), ("distance", 3), ("return", 1))
        }
    return figures


def cloning(row: Row) -> Row:
    """`bc.gin` on the same demonstrations."""
    return row._replace(presets=("bc",), flags=row.subset, races=False)
