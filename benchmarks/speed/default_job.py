"""Wall time and peak memory of the default job, beside those of importing its libraries alone.

python -m benchmarks.speed.default_job [--against CHECKOUT]
"""

import argparse
from pathlib import Path

from benchmarks import harness

IMPORT = "-c", "import tensorflow, tf_agents, reverb"
TRAIN = "-c", "from tfgail.cli.main import main; raise SystemExit(main())", "train"
JOBS = {
    "The imports": IMPORT,
    "gail_ppo.gin": (*TRAIN, "--gin_file=gail_ppo.gin"),
    "From scratch": (*TRAIN, "--gin_file=gail_ppo.gin", "--gin_file=from_scratch.gin"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=Path, help="another checkout, to take turns with")
    options = parser.parse_args()
    sides = [None, *filter(None, [options.against])]
    costs: dict[tuple[str, Path | None], list] = {(job, x): [] for job in JOBS for x in sides}
    for _ in range(options.repeats):
        for (job, side), found in costs.items():
            found.append(harness.python_cost(*JOBS[job], checkout=side))
    lines = (
        [
            job,
            side or "This one",
            ", ".join(f"{cost.seconds:.1f}" for cost in found),
            f"{max(cost.gigabytes for cost in found):.2f}",
        ]
        for (job, side), found in costs.items()
    )
    print(harness.table(["Job", "Checkout", "Seconds", "GB"], lines))
