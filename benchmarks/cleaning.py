"""The toy arm's recordings with one flaw each, and the time that cleaning takes.

PYTHONPATH=TASKS python -m benchmarks.cleaning arm --inputs FOLDER [--presets ...] [--seeds 0 1 2]
python -m benchmarks.cleaning cost PATH...

TASKS is the folder with toy_arm.py, and FOLDER the one with tasks.json.
"""

import argparse
import dataclasses
import functools
import importlib
import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import medians
from tfgail.cli.quiet import quiet_start

# Only the user can mend these, so the right result is a finding.
_UNTRAINED = ("action_is_state", "observed_after_acting", "degrees_and_radians")


def arm(options: argparse.Namespace) -> None:
    """Prints each case's findings, and each preset's success and rate of wild commands by seed."""
    quiet_start()
    import tfgail
    from tfgail.data.cleaning.stage import clean

    logging.getLogger("tfgail").setLevel(logging.ERROR)
    play = importlib.import_module("toy_arm").play
    cases = json.loads((options.inputs / "tasks.json").read_text())

    def score(paths: list[str], task: dict[str, Any], preset: str, seed: int) -> str:
        with tempfile.TemporaryDirectory() as folder:
            tfgail.train(preset, options.gin_param, demos=paths, root_dir=folder, seed=seed)
            result = play(f"{folder}/policy", task)
        wild = f" ({result['wild_command']:.0%} wild)" if result["wild_command"] else ""
        return f"{result['success']:.0%}{wild}"

    print(f"| Case | Flags | {' | '.join(options.presets)} |")
    print(f"|---|---|{'---|' * len(options.presets)}")
    for name in options.cases or cases:
        paths = [str(options.inputs / path) for path in cases[name]["paths"]]
        rows = clean(tfgail.load_demonstrations(paths)).report.rows
        cells = [", ".join(sorted({flag for row in rows for flag in row.flags})) or "none"]
        for preset in options.presets:
            seeds = () if name in _UNTRAINED else options.seeds
            cells.append(", ".join(score(paths, cases[name]["task"], preset, x) for x in seeds))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def cost(options: argparse.Namespace) -> None:
    """Prints the seconds that cleaning takes for each recording, and for ten copies of it."""
    quiet_start(tensorflow=False)
    from tfgail.core.demonstrations import with_episodes
    from tfgail.data.cleaning.stage import clean
    from tfgail.data.load import load_demonstrations

    logging.getLogger("tfgail").setLevel(logging.ERROR)
    print("| Recording | Steps | Seconds | With ten times the steps |\n|---|---|---|---|")
    for path in options.paths:
        once = load_demonstrations(path)
        tenfold = with_episodes(once, map(dataclasses.replace, once.episodes * 10))
        small, large = medians([functools.partial(clean, x) for x in (once, tenfold)], 3)
        print(f"| {Path(path).name} | {once.num_steps:,} | {small:.2f} | {large:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("arm")
    command.set_defaults(run=arm)
    command.add_argument("--inputs", type=Path, required=True)
    command.add_argument("--cases", nargs="+")
    command.add_argument("--presets", nargs="+", default=["bc.gin", "flow.gin"])
    command.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    command.add_argument("--gin_param", action="append", default=[])
    command = commands.add_parser("cost")
    command.set_defaults(run=cost)
    command.add_argument("paths", nargs="+")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
