"""Kills runs with SIGKILL at random moments, and resumes them.

    python -m benchmarks.quality.faults [--kills 16]

Every other kill is aimed at a save. Each sitting is forked from a process that has already
imported TensorFlow, which saves seconds and changes nothing else.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfgail
from benchmarks import harness
from benchmarks.quality.hosts import forkserver
from tfgail.runtime.files import DRAFT


class Case(NamedTuple):
    presets: str
    steps: int
    bindings: tuple[str, ...] = ()


class Outcome(NamedTuple):
    """`most_lost` is the most seconds of training that a kill undid.

    `went_back` counts the kills after which the run resumed from before its newest whole save.
    """

    kills: int
    during_saves: int
    went_back: int
    most_lost: float
    summary: dict[str, Any]


ROWS = {
    "gail_ppo": Case("gail_ppo from_scratch", 1_000_000),
    "gail_dqn": Case("gail_dqn from_scratch", 60_000),
    "sequence": Case("sequence", 6000),
}


def sitting(case: Case, flags: dict[str, Any], progress: Any) -> None:
    """`progress` gets the step and the time at which its first update ends."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def mark(step: int, _: Any) -> None:
        if not progress[1]:
            progress[:] = step, time.time()

    tfgail.train(case.presets.split(), case.bindings, callbacks=[mark], **flags)


def kill_and_resume(
    case: Case, folder: Path, *, kills: int, seed: int, interval: float, **flags: Any
) -> Outcome:
    context = forkserver()
    random, saves = np.random.default_rng(seed), folder / "checkpoints"
    flags |= {"root_dir": str(folder), "steps": case.steps, "seed": seed, "animation": False}
    flags["checkpoint_seconds"] = interval
    done = during_saves = went_back = newest = 0
    most_lost = 0.0
    while True:
        progress = context.Array("d", 2, lock=False)
        process = context.Process(target=sitting, args=(case, flags, progress))
        process.start()
        while process.is_alive() and not progress[1]:
            time.sleep(0.01)
        went_back += bool(progress[1]) and progress[0] <= newest
        process.join(random.uniform(0, 2 * interval) if done < kills else None)
        while done % 2 and process.is_alive() and not list(saves.glob(f"{DRAFT}*/new/agent*")):
            time.sleep(0.001)
        if not process.is_alive():
            break
        process.kill()
        killed = time.time()
        process.join()
        done += 1
        during_saves += any(saves.glob(f"{DRAFT}*"))
        whole = sorted(saves.glob("step-*"))
        newest = int(whole[-1].name[5:]) if whole else 0
        most_lost = max(most_lost, killed - max([progress[1], *(x.stat().st_mtime for x in whole)]))
    if process.exitcode:
        raise RuntimeError(f"{case.presets} did not resume after {done} kills")
    summary = json.loads((folder / "summary.json").read_text())
    return Outcome(done, during_saves, went_back, most_lost, summary)


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    with tempfile.TemporaryDirectory() as folder:
        given = {"kills": options.kills, "seed": trial.seed, "interval": 1.0}
        *counts, summary = kill_and_resume(ROWS[trial.row], Path(folder), **given)
    return dict(zip(Outcome._fields, counts, strict=False)) | {"return": summary["return_mean"]}


if __name__ == "__main__":
    # A forked process finds `sitting` by the name of its module, which cannot be __main__.
    from benchmarks.quality import faults

    parser = harness.parser(__doc__, ROWS, seeds=[0])
    parser.add_argument("--kills", type=int, default=16, help="of each run")
    options = parser.parse_args()
    record = harness.complete(faults.measure, harness.trials(options), options)
    names = *Outcome._fields[:-1], "return"
    lines = ([x, *(harness.by_seed(record.of(x), n, ".3g") for n in names)] for x in options.rows)
    header = "Run", "Kills", "During a save", "Saves lost", "Most seconds lost", "Return"
    print(harness.table(header, lines))
