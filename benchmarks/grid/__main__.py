"""Runs the grid, and writes its tables and plot beside the JSON file of every seed's figures.

    python -m benchmarks.grid --data FOLDER [--tier quick] [--out docs/grid.json]

FOLDER holds the public demonstrations that docs/results.md lists. Trials already in the file are
not run again, so the command resumes. Each trial has one core.
"""

import argparse
import fnmatch
from pathlib import Path

from benchmarks import peers
from benchmarks.grid import pages, schedule
from benchmarks.grid.record import Record
from benchmarks.grid.rows import ROWS, TIERS, Tier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/grid.json"))
    parser.add_argument("--tier", choices=TIERS, default="full")
    parser.add_argument("--rows", nargs="+", help="names; * is a wildcard")
    parser.add_argument("--peers", nargs="+", choices=("bc", "gail"), default=("bc", "gail"))
    for name in Tier._fields[1:]:
        parser.add_argument(f"--{name}", type=int, help="by default the tier's")
    parser.add_argument("--peer", type=Path, default=peers.FOLDER, help="imitation's environment")
    options = parser.parse_args()
    given = {name: getattr(options, name) for name in Tier._fields}
    tier = TIERS[options.tier]._replace(**{k: v for k, v in given.items() if v is not None})
    rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, each) for each in tier.rows)]
    if not rows:
        parser.error(f"the rows are: {'; '.join(row.name for row in ROWS)}")
    if missing := [row.demos for row in rows if not (options.data / row.demos).exists()]:
        parser.error(f"{options.data} lacks {missing[0]}")

    record = Record(options.out)
    python = peers.install(options.peer) if tier.peer_seeds else None
    schedule.complete(record, rows, tier, options.data, options.peers, python)
    pages.write(record)
    print(f"The tables are in {options.out.with_suffix('.md')}.")


if __name__ == "__main__":
    main()
