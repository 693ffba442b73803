"""Trains an untouched preset on every task with no simulator, and plays each export.

    python -m benchmarks.suite --data FOLDER --simulators FOLDER [--verdicts]

The folders hold the recordings and the simulators that docs/results.md lists. Finished trials are
reused, so several processes can share the work by --tasks.
"""

import argparse
import itertools
import sys
from pathlib import Path

# A flawed policy's level need only be placed roughly.
_FLAWED_EPISODES = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--simulators", required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs/suite"))
    parser.add_argument("--gin_file", default="flow.gin")
    parser.add_argument("--tasks", nargs="*", help="default: all; with none, only the tables")
    parser.add_argument("--policies", nargs="+", help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--verdicts", action="store_true", help="also train flawed policies")
    options = parser.parse_args()
    sys.path.append(options.simulators)
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from benchmarks.suite import tables
    from benchmarks.suite.tasks import TASKS
    from benchmarks.suite.trials import Recipe, Trials

    preset, no_contest = options.gin_file, ("contest", False)
    name = Path(preset).stem
    compared = {
        name: Recipe(preset),
        "mlp": Recipe("bc.gin", settings=(no_contest,)),
        "nearest": Recipe(None),
    }
    short = no_contest, ("steps", 1500)
    flawed = {
        f"{name}_30_steps": Recipe(preset, settings=(("steps", 30),)),
        f"{name}_300_steps": Recipe(preset, settings=(("steps", 300),)),
        f"{name}_3_episodes": Recipe(preset, settings=(("first", 3), ("steps", 1000))),
        f"{name}_raw_greedy": Recipe(
            preset, ("tfgail.FlowAgent.chunk_size = 1",), (*short, ("keep", "all"))
        ),
        f"{name}_open_loop": Recipe(
            preset, ("tfgail.FlowAgent.chunk_size = 32", "tfgail.FlowAgent.chunk_steps = 32"), short
        ),
    }
    recipes = compared | (flawed if options.verdicts else {})
    trials, tasks = Trials(options.data, options.runs), options.tasks
    for seed, task, policy in itertools.product(
        options.seeds, TASKS if tasks is None else tasks, options.policies or recipes
    ):
        if policy == name or seed == options.seeds[0]:
            episodes = _FLAWED_EPISODES if policy in flawed else None
            trials.run(task, policy, recipes[policy], seed, episodes)
    print("\n".join(tables.scores(trials, list(compared), options.seeds)))
    if options.verdicts:
        print("", *tables.verdicts(trials, [name, "mlp", *flawed], options.seeds), sep="\n")


if __name__ == "__main__":
    main()
