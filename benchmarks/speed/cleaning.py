"""The seconds that cleaning takes for each recording, and for ten copies of it.

python -m benchmarks.speed.cleaning PATH...
"""

import argparse
import dataclasses
import functools
import logging
from pathlib import Path

import tfgail
from benchmarks import harness
from tfgail.core.demonstrations import with_episodes
from tfgail.data.cleaning.stage import clean


def line(path: Path) -> list[str]:
    once = tfgail.load_demonstrations(path)
    tenfold = with_episodes(once, map(dataclasses.replace, once.episodes * 10))
    seconds = harness.medians([functools.partial(clean, x) for x in (once, tenfold)], repeats=3)
    return [path.name, f"{once.num_steps:,}", *(f"{x:.2f}" for x in seconds)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+")
    logging.getLogger("tfgail").setLevel(logging.ERROR)
    header = "Recording", "Steps", "Seconds", "With ten times the steps"
    print(harness.table(header, map(line, parser.parse_args().paths)))
