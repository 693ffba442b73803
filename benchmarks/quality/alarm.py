"""How the alarm of flow.gin coincides with failures, from starts in and outside the recorded range.

    python -m benchmarks.quality.alarm [--trained runs/suite]

An alarm counts if it comes before any success. The alarm's margins were chosen on the first three
tasks, where a third of the starts lie outside. The other tasks have only their usual starts. Push-T
is also judged at 0.9 of its goal's coverage, since nearly all its recordings stop short of that.
"""

import argparse
import functools
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks import harness
from benchmarks.suite.tasks import TASKS
from benchmarks.tasks.unfamiliar_starts import STARTS, UnfamiliarStarts

ROWS = (*STARTS, "door", "avoiding")
_MAX_STEPS, _PEOPLES_LEVEL = 1000, 0.9


def add_flags(parser: argparse.ArgumentParser, episodes: int) -> argparse.ArgumentParser:
    parser.add_argument("--trained", type=Path, help="the suite's runs, to save training again")
    parser.add_argument("--episodes", type=int, default=episodes)
    return parser


def trained_run(trial: harness.Trial, options: harness.Options) -> Path:
    """Returns the folder of flow.gin's run on the trial's task and seed."""
    if options.trained:
        return options.trained / f"{trial.row}-flow-{trial.seed}"
    demos = TASKS[trial.row].demos(options.data)
    return harness.train(trial._replace(method="flow"), options, "flow.gin", demos=demos).root_dir


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    from tfgail.evaluation.measurement import evaluate_policy, novelty_of
    from tfgail.export.served import ServedPolicy
    from tfgail.policies.function_policy import FunctionPolicy

    policy, task = ServedPolicy(trained_run(trial, options)), TASKS[trial.row]
    first, outside = harness.FIRST_SEED + options.episodes * trial.seed, options.episodes // 3
    starts = [(task.make_env, range(first + outside, first + options.episodes))]
    if trial.row in STARTS:
        moved = functools.partial(_with_unfamiliar_starts, trial.row)
        starts.append((moved, range(first, first + outside)))
    played = [
        evaluate_policy(FunctionPolicy(policy), make, seeds, _MAX_STEPS, None, novelty_of(policy))
        for make, seeds in starts
    ]
    steps = np.array([step for x in played for step in x.alarms or ()], float)
    won = np.array([success for x in played for success in x.successes or ()])
    figures = _coincidence(~np.isnan(steps), won) | {"success": won.mean()}
    if trial.row == "push_t":
        reached = [
            np.asarray(e.rewards) >= _PEOPLES_LEVEL for x in played for e in x.episodes.episodes
        ]
        ends = np.array([x.argmax() if x.any() else np.inf for x in reached])
        relaxed = _coincidence(steps <= ends, np.isfinite(ends))
        figures |= {f"relaxed_{name}": x for name, x in relaxed.items()}
    return figures


def _with_unfamiliar_starts(name: str) -> gymnasium.Env:
    return UnfamiliarStarts(TASKS[name].make_env(), name)


def _coincidence(alarmed: np.ndarray, won: np.ndarray) -> dict[str, float]:
    if won.all() or not won.any():
        return {"in_successes" if won.any() else "in_failures": float(alarmed.mean())}
    found, false = float(alarmed[~won].mean()), float(alarmed[won].mean())
    return {"accuracy": (found + 1 - false) / 2, "in_failures": found, "in_successes": false}


if __name__ == "__main__":
    options = add_flags(harness.parser(__doc__, ROWS), episodes=90).parse_args()
    record = harness.complete(measure, harness.trials(options), options)
    cases = [(row, row, "") for row in options.rows]
    cases += [("push_t, at 0.9", "push_t", "relaxed_")] * ("push_t" in options.rows)
    names = "accuracy", "in_failures", "in_successes"
    lines = (
        [label, *(harness.by_seed(record.of(row), prefix + name, ".2f") for name in names)]
        for label, row, prefix in cases
    )
    print(harness.table(["Task", "Balanced accuracy", "In failures", "In successes"], lines))
