"""The time of one action, for each run's SavedModel and its TFLite and ONNX forms.

python -m benchmarks.latency RUN...
"""

import argparse
import functools
import tempfile
from pathlib import Path

from benchmarks.timing import medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    runs = parser.parse_args().runs
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    print("| Run | SavedModel, ms | TFLite, ms | ONNX, ms |\n|---|---|---|---|")
    for run in runs:
        print(f"| {run.name} | " + " | ".join(f"{t:.3f}" for t in milliseconds(run)) + " |")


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
    seconds = medians([functools.partial(runner, inputs) for runner in runners], repeats=300)
    return [1000 * x for x in seconds]


if __name__ == "__main__":
    main()
