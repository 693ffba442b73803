"""The time of one action, for each run's SavedModel and its TFLite and ONNX forms.

python -m benchmarks.speed.latency RUN...
"""

import argparse
import functools
import tempfile
from pathlib import Path

from benchmarks import harness


def milliseconds(run: Path) -> list[float]:
    """Times an episode's first action, for which a chunked policy makes a whole plan."""
    from tfgail.export import portable
    from tfgail.export.example_inputs import ExampleInputs
    from tfgail.export.served import ServedPolicy

    policy = ServedPolicy(run)
    runners = [portable.saved_runner(policy)]
    for kind, (_, open_runner) in portable.KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            portable.convert(run, kind, Path(folder, "model"))
            runners.append(open_runner(Path(folder, "model").read_bytes()))
    examples = ExampleInputs(policy.path, policy.signatures)
    inputs = examples.draw(1) | examples.initial_state(1)
    seconds = harness.medians([functools.partial(x, inputs) for x in runners], repeats=300)
    return [1000 * x for x in seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    runs = parser.parse_args().runs
    lines = ([run.name, *(f"{x:.3f}" for x in harness.call(milliseconds, run))] for run in runs)
    print(harness.table(["Run", "SavedModel, ms", "TFLite, ms", "ONNX, ms"], lines))
