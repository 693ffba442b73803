"""Trains with the untouched presets, and prints every seed's result as a Markdown table.

    python -m benchmarks.quality --data FOLDER [--only PATTERN ...] [--jobs 2]

FOLDER holds the public demonstrations that docs/results.md lists. Finished runs are reused, so
the command resumes.
"""

import argparse
import fnmatch
import os
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks import workers
from benchmarks.memory_task import STEPS

SEEDS = (0, 1, 2)
CARTPOLE = ("CartPole-v1", "imitation/cartpole.npz")
PENDULUM = ("Pendulum-v1", "imitation/pendulum.npz")
RECALL = "benchmarks.memory_task:Recall-v0"
HOPPER = ("Hopper-v4", "cs285/expert_data_Hopper-v4.pkl")
FOUR = ("tfgail.train.collectors = 4",)
# Script-generated, beside the runs
ALWAYS_LEFT, REMEMBERS = "always_left.npz", "remembers.npz"


class Row(NamedTuple):
    name: str
    presets: str
    env: str
    demos: str | None = None
    steps: int | None = None
    bindings: tuple[str, ...] = ()


def _scratch(preset: str, task: tuple[str, str], steps: int | None = None) -> Row:
    return Row(f"scratch-{preset}-{task[0]}", f"{preset} from_scratch", *task, steps)


def _stock(name: str, steps: int | None = None) -> Row:
    lines = ("import benchmarks.stock_agents", f"tfgail.train.generator = @stock_{name}")
    return Row(f"scratch-stock_{name}-CartPole-v1", f"gail_{name}", *CARTPOLE, steps, lines)


def _recall(preset: str, agent: str, steps: int, size: int) -> Row:
    binding = f"tfgail.{agent}.memory_size = {size}"
    return Row(f"recall-{preset}-memory{size}", preset, RECALL, None, steps, (binding,))


def _history(frames: int) -> Row:
    binding = f"tfgail.SequenceAgent.time_sequence_length = {frames}"
    return Row(f"recall-sequence-history{frames}", "sequence", RECALL, REMEMBERS, 200, (binding,))


ROWS = (
    _scratch("gail_ppo", ("CartPole-v1", ALWAYS_LEFT))._replace(name="scratch-always-left"),
    *(_scratch(p, CARTPOLE) for p in ("gail_dqn", "gail_a2c", "gail_reinforce", "airl")),
    *(_scratch(p, PENDULUM) for p in ("gail_ppo", "gail_ddpg", "gail_sac")),
    _stock("ppo", 300_000),
    _stock("dqn"),
    *(Row(f"alone-{p}-CartPole-v1", p, "CartPole-v1") for p in ("ppo", "dqn", "a2c", "reinforce")),
    *(Row(f"alone-{p}-Pendulum-v1", p, "Pendulum-v1") for p in ("ppo", "ddpg", "sac")),
    Row(
        "dagger-Hopper",
        "dagger",
        "Hopper-v4",
        bindings=("tfgail.train.expert = 'benchmarks.hopper_teacher:act'",),
    ),
    *(_recall("ppo", "PPOAgent", 30_000, size) for size in (16, 0)),
    *(_recall("reinforce", "ReinforceAgent", 10_000, size) for size in (16, 0)),
    *(_history(frames) for frames in (6, 1)),
    Row("gail_ppo-Hopper", "gail_ppo", *HOPPER),
    Row("collectors4-gail_ppo-Hopper", "gail_ppo", *HOPPER, bindings=FOUR),
    Row("gail_sac-Pendulum-v1", "gail_sac", *PENDULUM),
    Row("collectors4-gail_sac-Pendulum-v1", "gail_sac", *PENDULUM, bindings=FOUR),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs/quality"))
    parser.add_argument("--only", nargs="+", default=["*"], help="row names; * is a wildcard")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they split the cores")
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    write_always_left(options.runs / ALWAYS_LEFT)
    write_remembers(options.runs / REMEMBERS)
    os.environ["HOPPER_TEACHER"] = str(options.data / "cs285/experts/Hopper.pkl")

    rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, p) for p in options.only)]
    print("| Run | Steps | + selection | Expert | " + " | ".join(f"Seed {s}" for s in SEEDS) + " |")
    print("|---" * (4 + len(SEEDS)) + "|")
    with workers.pool(options.jobs) as pool:
        futures = [
            [pool.submit(train, row, s, options.data, options.runs) for s in SEEDS] for row in rows
        ]
        for row, seeds in zip(rows, futures, strict=True):
            print(line(row, [future.result() for future in seeds]), flush=True)


def train(row: Row, seed: int, data: Path, runs: Path) -> dict[str, Any]:
    from tfgail import config

    flags: dict[str, object] = {"env": row.env, "seed": seed, "steps": row.steps}
    flags["animation"] = False
    flags["root_dir"] = str(runs / f"{row.name}-{seed}")
    if row.demos:
        flags["demos"] = str((runs if row.demos in (ALWAYS_LEFT, REMEMBERS) else data) / row.demos)
    return config.execute(config.prepare_run(row.presets.split(), row.bindings, flags))


def line(row: Row, runs: list[dict[str, Any]]) -> str:
    """The steps are the most that any seed took."""
    experts = [run["expert_return"] for run in runs if run["expert_return"] is not None]
    cells = [
        row.name,
        *(f"{max(run[k] for run in runs):,}" for k in ("env_steps", "evaluation_steps")),
    ]
    cells.append(f"{np.mean(experts):.1f}" if experts else "")
    for run in runs:
        mean, expert = run["return_mean"], run["expert_return"]
        share = f" ({mean / expert:.3f})" if expert and expert > 0 else ""
        cells.append(f"{mean:.{2 if abs(mean) < 10 else 1}f}{share}")
    return "| " + " | ".join(cells) + " |"


def write_always_left(path: Path) -> None:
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


def write_remembers(path: Path) -> None:
    """The cue is given away by no earlier action: all but the last are 0."""
    cues, seen = np.arange(40) % 2, np.zeros((40, STEPS, 2), np.float32)
    seen[:, 0, 0], seen[..., 1] = 2 * cues - 1, np.arange(STEPS) / STEPS
    last = np.arange(STEPS) == STEPS - 1
    np.savez(path, obs=seen, actions=cues[:, None] * last, terminals=np.tile(last, (40, 1)))


if __name__ == "__main__":
    main()
