"""Trains on the toy arm's recordings, which have one flaw each, and plays the exports.

    PYTHONPATH=TASKS python -m benchmarks.quality.cleaning --data FOLDER

TASKS is the folder with toy_arm.py, and FOLDER the one with tasks.json.
"""

import argparse
import importlib
import json
from pathlib import Path

import tfgail
from benchmarks import harness
from tfgail.data.cleaning.stage import clean

_PRESETS = "bc.gin", "flow.gin"
# Only the user can mend these, so the right result is a finding.
_UNTRAINED = ("action_is_state", "observed_after_acting", "degrees_and_radians")


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    case = json.loads((options.data / "tasks.json").read_text())[trial.row]
    paths = [str(options.data / path) for path in case["paths"]]
    if trial.method == "findings":
        rows = clean(tfgail.load_demonstrations(paths)).report.rows
        return {"flags": ", ".join(sorted({flag for row in rows for flag in row.flags})) or "none"}
    run = harness.train(trial, options, trial.method, demos=paths)
    result = importlib.import_module("toy_arm").play(str(run.root_dir / "policy"), case["task"])
    wild = f" ({result['wild_command']:.0%} wild)" if result["wild_command"] else ""
    return {"success": f"{result['success']:.0%}{wild}"}


if __name__ == "__main__":
    first = argparse.ArgumentParser(add_help=False)
    first.add_argument("--data", type=Path, required=True)
    cases = json.loads((first.parse_known_args()[0].data / "tasks.json").read_text())
    options = harness.parser(__doc__, cases).parse_args()
    wanted = [harness.Trial(row, "findings", 0) for row in options.rows]
    wanted += [x for x in harness.trials(options, _PRESETS) if x.row not in _UNTRAINED]
    record = harness.complete(measure, wanted, options)
    lines = (
        [f"`{row}`", record.of(row, "findings")[0]["flags"]]
        + [harness.by_seed(record.of(row, preset), "success") for preset in _PRESETS]
        for row in options.rows
    )
    print(harness.table(["Case", "Flags", *_PRESETS], lines))
