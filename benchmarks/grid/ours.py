"""tfgail's side of the grid."""

import tempfile
import time
from pathlib import Path

from benchmarks.grid.record import Figures
from benchmarks.grid.referee import Referee
from benchmarks.grid.rows import Row
from tfgail import config
from tfgail.export.served import ServedPolicy


def train(row: Row, seed: int, data: Path) -> Figures:
    """The time runs from the settings to the export, and so leaves out the imports alone."""
    referee = Referee(row, data)
    with tempfile.TemporaryDirectory() as root:
        flags = {"env": row.env, "demos": str(data / row.demos), "seed": seed, "root_dir": root}
        start = time.perf_counter()
        run = config.prepare_run(row.presets, [], {**flags, **row.flags, "final_episodes": 0})
        summary = config.execute(run)
        figures: Figures = {"seconds": round(time.perf_counter() - start, 1)}
        served = ServedPolicy(root)
        served.check_fits(referee.task.observation_spec, referee.task.action_spec)
        figures |= referee.measure(served, seed)
    figures |= {name: summary[name] for name in ("env_steps", "evaluation_steps", "selected_step")}
    judged = [entry for entry in summary["history"] if "distance" in entry]
    if judged:
        figures["checkpoints"] = {
            name: [round(entry[name], digits) for entry in judged]
            for name, digits in (("step", 0), ("distance", 3), ("return", 1))
        }
    return figures


def cloning(row: Row) -> Row:
    """`bc.gin` on the same demonstrations."""
    return row._replace(presets=("bc",), flags=row.subset)
