"""Compares the CPU time and peak memory of reading a large CSV file with pyarrow's and pandas'.

    python -m benchmarks.large_csv [--rows 1000000] [--pandas PYTHON]

Each reader runs in a fresh process, and they take turns. The figures are medians, and include
starting Python and the imports. pandas is not a dependency, so give an interpreter that has it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

EPISODE_STEPS = 1000
READERS = {
    "pyarrow": "import pyarrow.csv; print(pyarrow.csv.read_csv({path!r}).num_rows)",
    "pandas": "import pandas; print(len(pandas.read_csv({path!r})))",
    "tfgail": "import tfgail; print(tfgail.load_demonstrations({path!r}).num_steps)",
}


def write_table(path: Path, rows: int) -> None:
    """Writes 11 observations, 3 actions, a reward, an episode id and an end flag for each step."""
    random, step = np.random.default_rng(0), np.arange(rows)
    names = [*(f"obs_{i}" for i in range(11)), *(f"action_{i}" for i in range(3)), "reward"]
    columns = {"episode": step // EPISODE_STEPS}
    columns |= {name: random.standard_normal(rows).round(6) for name in names}
    columns["done"] = ((step + 1) % EPISODE_STEPS == 0).astype(int)
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(python: str, code: str, rows: int) -> tuple[float, float]:
    """Returns the CPU seconds and the peak gigabytes of a process that must print `rows`."""
    # A child's `ru_maxrss` starts from its parent's, so the child reports its own peak.
    code += "; print(next(x for x in open('/proc/self/status') if 'VmHWM' in x).split()[1])"
    before = os.times()
    counted, kibibytes = subprocess.check_output([python, "-c", code]).split()
    after = os.times()
    assert int(counted) == rows
    seconds = after.children_user + after.children_system
    return seconds - before.children_user - before.children_system, int(kibibytes) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--pandas", metavar="PYTHON", help="an interpreter that has pandas")
    options = parser.parse_args()
    pythons = {"pyarrow": sys.executable, "pandas": options.pandas, "tfgail": sys.executable}
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in pythons if pythons[name]}
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "steps.csv"), options.rows)
        print(f"{options.rows:,} rows, {path.stat().st_size / 1e6:.0f} MB")
        for _ in range(options.repeats):
            for name, runs in results.items():
                code = READERS[name].format(path=str(path))
                runs.append(measure(pythons[name], code, options.rows))
    medians = {name: np.median(runs, 0) for name, runs in results.items()}
    print("| Reader | CPU time | Peak memory | tfgail's time against it | tfgail's memory |")
    print("|---" * 5 + "|")
    for name, (seconds, gigabytes) in medians.items():
        time_ratio, memory_ratio = medians["tfgail"] / medians[name]
        print(
            f"| {name} | {seconds:.2f} s | {gigabytes:.2f} GB | {time_ratio:.2f}x | "
            f"{memory_ratio:.2f}x |"
        )


if __name__ == "__main__":
    main()
