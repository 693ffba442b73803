"""Wall time and peak memory of the default job, beside those of importing its libraries alone."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = [str(Path(__file__).parents[1] / "train_eval.py"), "--gin_file", "gail_ppo.gin"]
IMPORT = ["-c", "import tensorflow, tf_agents, reverb"]
FROM_SCRATCH = ["--gin_file", "from_scratch.gin"]


def measure(arguments: list[str]) -> tuple[float, float]:
    """Returns the seconds and gigabytes of a new Python process in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    for _ in range(3):
        floor_seconds, floor_memory = measure(IMPORT)
        for name, arguments in (("gail_ppo.gin", TRAIN), ("from scratch", TRAIN + FROM_SCRATCH)):
            seconds, memory = measure(arguments)
            print(
                f"{name}: {seconds:.0f} s ({seconds / floor_seconds:.1f}x the imports), "
                f"{memory:.2f} GB ({memory / floor_memory:.1f}x)",
                flush=True,
            )
