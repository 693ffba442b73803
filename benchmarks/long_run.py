"""The default job's bookkeeping as a share of its time, and its memory over ten times its length.

python -m benchmarks.long_run
"""

import tempfile
import time
from pathlib import Path
from typing import Any

USUAL_STEPS = 150_000
BOOKKEEPING = ("checkpoint", "log", "report")


def resident_gigabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e9


def main() -> None:
    started = time.monotonic()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail import config

    with tempfile.TemporaryDirectory() as folder:
        summary = config.execute(
            config.prepare_run(["gail_ppo"], [], {"root_dir": folder}, started)
        )
    shares = {name: summary["seconds"][name] / summary["wall_seconds"] for name in BOOKKEEPING}
    parts = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
    print(f"bookkeeping: {sum(shares.values()):.1%} of {summary['wall_seconds']:.0f} s ({parts})")

    peaks = [0.0] * 11
    with tempfile.TemporaryDirectory() as folder:
        run = config.prepare_run(["gail_ppo"], [], {"root_dir": folder, "steps": 10 * USUAL_STEPS})

        def watch(_: Any) -> None:
            tenth = run.steps_taken // USUAL_STEPS
            peaks[tenth] = max(peaks[tenth], resident_gigabytes())

        config.execute(run, [watch])
    print(f"memory in each tenth, against the first ({peaks[0]:.2f} GB):")
    print(" ".join(f"{peak / peaks[0]:.3f}" for peak in peaks[:10]))


if __name__ == "__main__":
    main()
