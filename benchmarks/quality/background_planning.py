"""Plays Push-T through the runner, with each plan made at once and 3 control steps late.

python -m benchmarks.quality.background_planning [--trained runs/suite]
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.quality.alarm import add_flags, trained_run
from benchmarks.suite.tasks import TASKS

_PLANNING_STEPS = 0, 3


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    from tfgail.export import portable
    from tfgail.export.runner import Runner

    with tempfile.TemporaryDirectory() as folder:
        portable.convert(trained_run(trial, options), "onnx", path := Path(folder, "policy.onnx"))
        runners = {f"{steps}": Runner(path, planning_steps=steps) for steps in _PLANNING_STEPS}
    first, env = harness.FIRST_SEED + options.episodes * trial.seed, TASKS[trial.row].make_env()

    def score(runner: Runner, seed: int) -> float:
        observation, best, is_over = env.reset(seed=seed)[0], 0.0, False
        runner.reset()
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(runner.act(observation))
            best, is_over = max(best, float(reward)), terminated or truncated
        return best

    seeds = range(first, first + options.episodes)
    return {name: np.mean([score(x, seed) for seed in seeds]) for name, x in runners.items()}


if __name__ == "__main__":
    options = add_flags(harness.parser(__doc__, ["push_t"]), episodes=100).parse_args()
    found = harness.complete(measure, harness.trials(options), options).of("push_t")
    lines = ([steps, harness.by_seed(found, f"{steps}", ".3f")] for steps in _PLANNING_STEPS)
    print(harness.table(["`planning_steps`", "Score"], lines))
