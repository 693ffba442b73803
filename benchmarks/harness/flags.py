"""The flags of the benchmarks that keep a record of trials."""

import argparse
import fnmatch
import hashlib
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

Options = argparse.Namespace


class _Parser(argparse.ArgumentParser):
    rows: Collection[str]

    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        """Expands the patterns of rows, and gives changed settings a folder of their own."""
        options = super().parse_args(*args, **kwargs)
        if unknown := [each for each in options.rows if not fnmatch.filter(self.rows, each)]:
            self.error(f"no row matches {unknown[0]!r}. The rows are: {'; '.join(self.rows)}")
        patterns = options.rows
        options.rows = [x for x in self.rows if any(fnmatch.fnmatch(x, each) for each in patterns)]
        if options.gin_param or options.checkout:
            changes = repr((options.gin_param, options.checkout)).encode()
            options.runs /= hashlib.sha256(changes).hexdigest()[:8]
        options.out = options.out or options.runs / "trials.json"
        return options


def parser(
    description: str | None, rows: Collection[str], seeds: Sequence[int] = (0, 1, 2)
) -> argparse.ArgumentParser:
    """Returns a parser of the shared flags, to which a benchmark may add its own."""
    flags = _Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.rows, program, add = rows, Path(sys.argv[0]), flags.add_argument
    name = program.parent.name if program.stem == "__main__" else program.stem
    add("--rows", nargs="*", default=["*"], help=f"* is a wildcard; of {'; '.join(rows)}")
    add("--seeds", type=int, nargs="+", default=list(seeds))
    add("--data", type=Path, default=Path("../shared/data"), help="the public demonstrations")
    add("--runs", type=Path, default=Path("runs", name), help="finished trials here are reused")
    add("--out", type=Path, help="the record; default: trials.json among the runs")
    add("--jobs", type=int, default=1, help="trials at once; they split the cores")
    add("--gin_param", action="append", default=[], help="a binding for every run")
    add("--checkout", type=Path, help="measure the tfgail of another checkout")
    return flags
