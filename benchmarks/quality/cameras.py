"""Trains flow.gin on a task that is stored as LeRobot video, beside the same task from states.

    python -m benchmarks.quality.cameras --seeds 0

The demonstrations are script-generated: by default 50 episodes of 300 steps, from two cameras of
480 x 640. The run has no simulator, as a robot's would not, and starts with an empty cache. Its
export then plays new episodes from the cameras' own frames: as recorded, and with each camera
moved by up to 2% of its frame and the light changed by up to 10%.
"""

import functools
import os
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.tasks import table

ROWS = {"video": (480, 640), "states": None}
_EPISODES, _BATCH, _MAX_STEPS, _MOVED = 48, 8, 100, 0.02


def data_folder(options: harness.Options, row: str) -> Path:
    return table.record(options.runs / f"data-{row}", ROWS[row], options.episodes, options.length)


def success_rate(run: object, row: str, moved: float) -> float:
    make_env, successes = functools.partial(table.Table, ROWS[row], moved), []
    for start in range(harness.FIRST_SEED, harness.FIRST_SEED + _EPISODES, _BATCH):
        played = harness.play(
            harness.acting(run), make_env, range(start, start + _BATCH), _MAX_STEPS
        )
        successes += played.successes.tolist()
    return sum(successes) / len(successes)


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    given = {name: x for name in ("steps", "minutes") if (x := getattr(options, name))}
    with tempfile.TemporaryDirectory(dir=options.runs) as cache:
        os.environ["TFGAIL_CACHE_DIR"] = cache
        demos = data_folder(options, trial.row)
        run = harness.train(trial, options, "flow.gin", demos=demos, **given)
    summary, has_cameras = run.summary, ROWS[trial.row] is not None
    return {
        "steps": summary["train_steps"],
        "minutes": summary["wall_seconds"] / 60,
        "expected_minutes": (summary.get("expected_seconds") or 0) / 60,
        "gigabytes": harness.peak_gigabytes(),
        "success": success_rate(run, trial.row, 0.0),
        "success_moved": success_rate(run, trial.row, _MOVED) if has_cameras else None,
        "image_use": summary.get("image_use"),
    }


if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--length", type=int, default=300, help="the steps of an episode")
    parser.add_argument("--steps", type=int, help="gradient steps, in place of the default")
    parser.add_argument("--minutes", type=float, help="the budget of each run")
    options = parser.parse_args()
    options.runs /= f"{options.episodes}-{options.length}-{options.steps}-{options.minutes}"
    options.out = options.runs / "trials.json"
    for row in options.rows:
        data_folder(options, row)
    record = harness.complete(measure, harness.trials(options), options)
    forms = {"steps": ",", "minutes": ".1f", "expected_minutes": ".1f", "gigabytes": ".2f"}
    forms |= {"success": ".0%", "success_moved": ".0%"}
    lines = ([x, *(harness.by_seed(record.of(x), *y) for y in forms.items())] for x in options.rows)
    header = ["From", "Steps", "Minutes", "Expected", "Peak GB", "Success", "Cameras moved"]
    print(harness.table(header, lines))
