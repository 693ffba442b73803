"""Trains with the untouched presets, and prints every seed's return.

python -m benchmarks.quality.presets [--rows PATTERN ...] [--jobs 2]
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks import harness
from benchmarks.tasks.recall import STEPS

CARTPOLE = ("CartPole-v1", "imitation/cartpole.npz")
PENDULUM = ("Pendulum-v1", "imitation/pendulum.npz")
HOPPER = ("Hopper-v4", "cs285/expert_data_Hopper-v4.pkl")
RECALL = "benchmarks.tasks.recall:Recall-v0"
MACHINE_EXPERTS = (
    HOPPER,
    ("HalfCheetah-v4", "cs285/expert_data_HalfCheetah-v4.pkl"),
    ("Walker2d-v4", "cs285/expert_data_Walker2d-v4.pkl"),
    PENDULUM,
    ("MountainCarContinuous-v0", "ilpyt/MountainCarContinuous-v0/demos.pkl"),
    ("LunarLander-v3", "ilpyt/LunarLander-v2"),
)


class Row(NamedTuple):
    """`demos` is a path in the data folder, or a function that generates them."""

    presets: str
    env: str | None = None
    demos: str | Callable[[], Any] | None = None
    settings: Mapping[str, Any] = {}
    bindings: tuple[str, ...] = ()


def always_left() -> dict[str, Any]:
    """Returns twenty script-generated episodes of CartPole that only push left."""
    env, observations, ends = gymnasium.make("CartPole-v1"), [], []
    for seed in range(20):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observations.append(observation)
            observation, _, ended, _, _ = env.step(0)
            ends.append(ended)
    steps = {"actions": np.zeros(len(ends), int), "rewards": np.ones(len(ends))}
    return steps | {"observations": np.array(observations), "terminals": np.array(ends)}


def remembers() -> dict[str, Any]:
    """Returns episodes of Recall in which no earlier action gives the cue away."""
    cues, seen = np.arange(40) % 2, np.zeros((40, STEPS, 2), np.float32)
    seen[:, 0, 0], seen[..., 1] = 2 * cues - 1, np.arange(STEPS) / STEPS
    last = np.arange(STEPS) == STEPS - 1
    return {"obs": seen, "actions": cues[:, None] * last, "terminals": np.tile(last, (40, 1))}


def _pendulum_videos() -> Any:
    from benchmarks.tasks.pendulum_video import pendulum_videos

    return pendulum_videos()


def _rows() -> dict[str, Row]:
    rows = {
        "default": Row("gail_ppo"),
        "hopper-100-pairs": Row("gail_ppo", *HOPPER, {"every": 20}),
        "scratch-always-left": Row("gail_ppo from_scratch", "CartPole-v1", always_left),
    }
    for task, presets in (
        (CARTPOLE, ("gail_dqn", "gail_a2c", "gail_reinforce", "airl")),
        (PENDULUM, ("gail_ppo", "gail_ddpg", "gail_sac")),
    ):
        rows |= {f"scratch-{x}-{task[0]}": Row(f"{x} from_scratch", *task) for x in presets}
    for name, settings in (("ppo", {"steps": 300_000}), ("dqn", {})):
        lines = "import benchmarks.tasks.stock_agents", f"tfgail.train.generator = @stock_{name}"
        rows[f"scratch-stock_{name}-CartPole-v1"] = Row(f"gail_{name}", *CARTPOLE, settings, lines)
    for env, names in (("CartPole-v1", "ppo dqn a2c reinforce"), ("Pendulum-v1", "ppo ddpg sac")):
        rows |= {f"alone-{x}-{env}": Row(x, env) for x in names.split()}
    teacher = {"expert": "benchmarks.tasks.hopper_teacher:act"}
    rows["dagger-Hopper"] = Row("dagger", "Hopper-v4", None, teacher)
    for x, agent, steps in (("ppo", "PPOAgent", 30_000), ("reinforce", "ReinforceAgent", 10_000)):
        for size in (16, 0):
            memory = (f"tfgail.{agent}.memory_size = {size}",)
            rows[f"recall-{x}-memory{size}"] = Row(x, RECALL, None, {"steps": steps}, memory)
    for size in (6, 1):
        history = (f"tfgail.SequenceAgent.time_sequence_length = {size}",)
        row = Row("sequence", RECALL, remembers, {"steps": 200}, history)
        rows[f"recall-sequence-history{size}"] = row
    for x, task in (("gail_ppo", HOPPER), ("gail_sac", PENDULUM)):
        for count in (0, 4):
            rows[f"collectors{count}-{x}-{task[0]}"] = Row(x, *task, {"collectors": count})
    for task in MACHINE_EXPERTS:
        rows |= {f"cloning-{x}-{task[0]}": Row(x, *task) for x in ("bc", "flow")}
    bot = {"recorded_episodes": 30, "final_episodes": 300}
    for x in ("gail_ppo", "bc"):
        rows[f"pixels-{x}-BabyAI"] = Row(x, "BabyAI-GoToRedBallGrey-v0", None, bot)
    video = "benchmarks.tasks.pendulum_video:pendulum_video", _pendulum_videos
    return rows | {"pixels-video-Pendulum": Row("gail_ppo state_only", *video)}


ROWS = _rows()
_KEPT = "return_mean", "success_rate", "expert_return", "env_steps", "evaluation_steps"


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    row, settings = ROWS[trial.row], dict(ROWS[trial.row].settings)
    os.environ["HOPPER_TEACHER"] = str(options.data / "cs285/experts/Hopper.pkl")
    if row.env:
        settings["env"] = row.env
    if row.demos:
        settings["demos"] = row.demos() if callable(row.demos) else Path(options.data, row.demos)
    summary = harness.train(trial, options, row.presets.split(), row.bindings, **settings).summary
    costs = {"seconds": summary["wall_seconds"], "gigabytes": harness.peak_gigabytes()}
    return {name: summary[name] for name in _KEPT} | costs


def line(name: str, found: dict[int, harness.Figures]) -> list[str]:
    """The costs are the most that any seed had."""

    def most(name: str, form: str) -> str:
        return format(max(x[name] for x in found.values()), form)

    experts = [x["expert_return"] for x in found.values() if x["expert_return"] is not None]
    return [
        name,
        most("env_steps", ","),
        most("evaluation_steps", ","),
        f"{np.mean(experts):.5g}" if experts else "",
        harness.by_seed(found, "return_mean", ".5g"),
        harness.by_seed(found, "success_rate", ".1%"),
        most("seconds", ".0f"),
        most("gigabytes", ".1f"),
    ]


if __name__ == "__main__":
    options = harness.parser(__doc__, ROWS).parse_args()
    record = harness.complete(measure, harness.trials(options), options)
    header = "Run", "Steps", "+ selection", "Expert", "Return by seed", "Success", "Seconds", "GB"
    print(harness.table(header, (line(row, record.of(row)) for row in options.rows)))
