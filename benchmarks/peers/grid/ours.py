"""tfgail's side of the grid."""

import tempfile
import time

from benchmarks import harness
from benchmarks.peers.grid.measuring import measure
from benchmarks.peers.grid.rows import Row


def train(row: Row, trial: harness.Trial, options: harness.Options) -> harness.Figures:
    """The time runs from the settings to the export, and so leaves out the imports alone."""
    given = {"env": row.env, "demos": options.data / row.demos, "final_episodes": 0, **row.flags}
    with tempfile.TemporaryDirectory() as root:
        start = time.perf_counter()
        run = harness.train(trial, options, row.presets, root_dir=root, **given)
        figures: harness.Figures = {"seconds": round(time.perf_counter() - start, 1)}
        figures |= measure(row, harness.acting(run), trial.seed)
    summary = run.summary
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
