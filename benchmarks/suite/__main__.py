"""Trains an untouched preset on every task with no simulator, and plays each export.

    python -m benchmarks.suite --data FOLDER --simulators FOLDER [--verdicts]

The folders hold the recordings and the simulators that docs/results.md lists. Finished trials are
reused, and --rows with no names prints only the tables.
"""

import os
from pathlib import Path

from benchmarks import harness

# A flawed policy's level need only be placed roughly.
_FLAWED_EPISODES = 50


def main() -> None:
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from benchmarks.suite import tables
    from benchmarks.suite.tasks import TASKS
    from benchmarks.suite.trials import Recipe, measure

    parser = harness.parser(__doc__, TASKS)
    parser.add_argument("--simulators", required=True)
    parser.add_argument("--gin_file", default="flow.gin")
    parser.add_argument("--policies", nargs="+", help="default: all")
    parser.add_argument("--verdicts", action="store_true", help="also train flawed policies")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([os.getenv("PYTHONPATH", ""), options.simulators])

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
    options.recipes = compared | {
        key: recipe._replace(episodes=_FLAWED_EPISODES) for key, recipe in flawed.items()
    }
    methods = options.policies or [*compared, *(flawed if options.verdicts else ())]
    wanted = harness.trials(options, methods)
    wanted = [x for x in wanted if x.method == name or x.seed == options.seeds[0]]
    record = harness.complete(measure, wanted, options)
    print("\n".join(tables.scores(record, list(compared), options.seeds)))
    if options.verdicts:
        print("", *tables.verdicts(record, [name, "mlp", *flawed], options.seeds), sep="\n")


if __name__ == "__main__":
    main()
