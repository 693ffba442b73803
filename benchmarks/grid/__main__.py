"""Runs the grid, and writes its tables beside the JSON file of every seed's figures.

    python -m benchmarks.grid --data FOLDER [--rows PATTERN] [--out docs/grid.json]

FOLDER holds the public demonstrations that docs/results.md lists. Trials already in the file are
not run again, so the command resumes. Each trial has one core.
"""

import argparse
import fnmatch
from pathlib import Path

from benchmarks import peers
from benchmarks.grid import pages, schedule
from benchmarks.grid.record import Record
from benchmarks.grid.rows import ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/grid.json"))
    parser.add_argument("--rows", nargs="+", default=["*"], help="names; * is a wildcard")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--no_peer", action="store_true")
    parser.add_argument("--peer", type=Path, default=peers.FOLDER, help="imitation's environment")
    options = parser.parse_args()
    rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, each) for each in options.rows)]
    if not rows:
        parser.error(f"the rows are: {'; '.join(row.name for row in ROWS)}")
    if missing := [row.demos for row in rows if not (options.data / row.demos).exists()]:
        parser.error(f"{options.data} lacks {missing[0]}")

    record = Record(options.out)
    python = None if options.no_peer else peers.install(options.peer)
    schedule.complete(record, rows, options.seeds, options.data, python)
    pages.write(record)
    print(f"The tables are in {options.out.with_suffix('.md')}.")


if __name__ == "__main__":
    main()
