"""Trains with the untouched presets, and prints every seed's result as a Markdown table.

    python benchmarks/quality.py --data FOLDER [--only Hopper ...] [--jobs 2]

FOLDER holds the public demonstrations that docs/results.md lists. Finished runs are reused, so
the command resumes.
"""

import argparse
import concurrent.futures
import json
import os
import queue
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

ROOT = Path(__file__).parents[1]
SEEDS = (0, 1, 2)
SCRATCH = ("gail_ppo.gin", "from_scratch.gin")


class Row(NamedTuple):
    name: str
    env: str
    demos: str | None  # None for the always-left script
    presets: tuple[str, ...] = ("gail_ppo.gin",)
    steps: int | None = None


ROWS = (
    *(
        Row(name, f"{name}-v4", f"cs285/expert_data_{name}-v4.pkl")
        for name in ("Hopper", "HalfCheetah", "Walker2d")
    ),
    Row("CartPole-from-scratch", "CartPole-v1", "imitation/cartpole.npz", SCRATCH, 300_000),
    Row("always-left-from-scratch", "CartPole-v1", None, SCRATCH),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs/quality"))
    parser.add_argument("--only", nargs="+", choices=[row.name for row in ROWS])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they split the cores")
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    always_left = write_always_left(options.runs / "always_left.npz")
    cores = sorted(os.sched_getaffinity(0))
    free_cores: queue.Queue[list[int]] = queue.Queue()
    for job in range(options.jobs):
        free_cores.put(cores[job :: options.jobs] or cores)

    def train(row: Row, seed: int) -> dict[str, Any]:
        folder, share = options.runs / f"{row.name}-{seed}", free_cores.get()
        command = [
            "taskset",
            "-c",
            ",".join(map(str, share)),
            sys.executable,
            ROOT / "train_eval.py",
        ]
        command += [f"--gin_file={name}" for name in row.presets]
        command += [f"--env={row.env}", f"--seed={seed}", f"--root_dir={folder}"]
        command += [f"--demos={options.data / row.demos if row.demos else always_left}"]
        command += [f"--steps={row.steps}"] if row.steps else []
        result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
        free_cores.put(share)
        if result.returncode:
            sys.exit(result.stderr)
        return json.loads((folder / "summary.json").read_text())

    print("| Task | Seed | Return | Share of expert | Steps | + selection | Exported step |")
    print("|---|---|---|---|---|---|---|")
    grid = [
        (row, seed) for row in ROWS if row.name in (options.only or [row.name]) for seed in SEEDS
    ]
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        for (row, seed), run in zip(grid, pool.map(lambda cell: train(*cell), grid), strict=True):
            print(
                f"| {row.name} | {seed} | {run['return_mean']:.1f} ± {run['return_std']:.1f} "
                f"| {run['return_mean'] / run['expert_return']:.3f} | {run['env_steps']:,} "
                f"| {run['evaluation_steps']:,} | {run['selected_step']:,} |",
                flush=True,
            )


def write_always_left(path: Path) -> Path:
    """Twenty script-generated episodes of CartPole that only push left."""
    env, observations, ends = gymnasium.make("CartPole-v1"), [], []
    for seed in range(20):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observations.append(observation)
            observation, _, ended, _, _ = env.step(0)
            ends.append(ended)
    count = len(ends)
    np.savez(
        path,
        observations=observations,
        actions=np.zeros(count, int),
        rewards=np.ones(count),
        terminals=ends,
    )
    return path


if __name__ == "__main__":
    main()
