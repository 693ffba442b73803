"""Trains flow.gin without a simulator, and plays fresh episodes with the export.

    python -m benchmarks.people --data FOLDER ROW [--seeds 0 1 2] [--gin_param BINDING]

FOLDER holds the public demonstrations that docs/results.md lists. Finished runs are reused. A
Push-T episode's score is its best reward, which is the coverage over 0.95, up to 1.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROWS = ("states", "keypoints", "pixels", "door", "mt10")
FIRST_SEED = 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs/people"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--gin_file", default="flow.gin")
    parser.add_argument("--gin_param", action="append", default=[])
    options = parser.parse_args()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    import tfgail
    from tfgail.export.served import ServedPolicy

    demonstrations, make_env = task(options.row, options.data)
    for seed in options.seeds:
        folder = options.runs / f"{options.row}-{Path(options.gin_file).stem}-{seed}"
        summary = tfgail.train(
            options.gin_file, options.gin_param, demos=demonstrations, root_dir=folder, seed=seed
        ).summary
        figures = measure(ServedPolicy(folder), make_env, FIRST_SEED, options.episodes)
        offline = "held_out_error", "held_out_energy_score"
        figures |= {name: round(summary[name], 3) for name in offline if summary.get(name)}
        minutes = round(summary["wall_seconds"] / 60, 1)
        print(json.dumps({"run": folder.name, "minutes": minutes, **figures}), flush=True)


def task(row: str, data: Path) -> tuple[Any, Callable[[], Any]]:
    """Returns a row's demonstrations, and the function that makes its simulator."""
    import tfgail
    from benchmarks import people_tasks as tasks

    if row == "door":
        return tfgail.load_demonstrations(data / "minari/D4RL/door/human-v2"), tasks.door
    if row == "mt10":
        return tasks.mt10_recordings(), tasks.MT10
    return tasks.push_t_recordings(data, row), getattr(tasks, f"push_t_{row}")


def measure(policy: Any, make_env: Callable[[], Any], seed: int, episodes: int) -> dict[str, float]:
    """Returns the mean of the episodes' best rewards, its standard error, and the success rate."""
    from tfgail.evaluation.measurement import evaluate_policy
    from tfgail.policies.function_policy import FunctionPolicy

    played = evaluate_policy(FunctionPolicy(policy), make_env, range(seed, seed + episodes), 500)
    scores = np.array([np.max(episode.rewards) for episode in played.episodes.episodes])  # type: ignore[arg-type]
    figures = scores.mean(), scores.std() / episodes**0.5, played.metrics()["success_rate"]
    return dict(zip(("score", "error", "success"), np.round(figures, 3).tolist(), strict=True))


if __name__ == "__main__":
    main()
