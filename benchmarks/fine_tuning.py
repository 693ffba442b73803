"""Fine-tunes a flow policy in the simulator, and plays fresh episodes with it and with its clone.

    python -m benchmarks.fine_tuning --data FOLDER ROW [--seeds 0 1 2] [--gin_param BINDING]

The rows "push_t_30" and "door" run gail_flow.gin, which never sees a reward. "push_t_reward" runs
flow.gin on all the recordings, and then fine_tune.gin with --init_from; "push_t_success" also
charges for each step until success. Finished runs are reused.
"""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.wrappers import TransformReward

from benchmarks.people import FIRST_SEED, measure, task

STEP_COSTS = {"push_t_reward": 0.0, "push_t_success": 0.2}
ROWS = ("push_t_30", "door", *STEP_COSTS)


def push_t_until_success(step_cost: float) -> gymnasium.Env:
    """Push-T pays up to 1 a step and ends on success, so its own return favours failing."""
    from benchmarks.people_tasks import push_t_states

    return TransformReward(push_t_states(), lambda reward: float(reward) - 1 - step_cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs/fine_tuning"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--init_from", help="a finished flow.gin run to take as the clone")
    parser.add_argument("--gin_param", action="append", default=[])
    options = parser.parse_args()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    import tfgail
    from tfgail.export.served import ServedPolicy

    demos, make_env = task("door" if options.row == "door" else "states", options.data)
    for seed in options.seeds:
        folder, minutes = options.runs / f"{options.row}-{seed}", 0.0
        preset, clone = "gail_flow.gin", options.init_from
        settings: dict[str, Any] = {"demos": demos, "env": make_env}
        if options.row == "push_t_30":
            settings["first"] = 30
        elif options.row in STEP_COSTS:
            rewarded = functools.partial(push_t_until_success, STEP_COSTS[options.row])
            preset, settings = "fine_tune.gin", {"env": rewarded}
            if clone is None:
                clone = str(options.runs / f"states-flow-{seed}")
                cloned = tfgail.train("flow.gin", demos=demos, root_dir=clone, seed=seed)
                minutes += cloned.summary["wall_seconds"] / 60
        settings |= {"root_dir": folder, "seed": seed, "init_from": clone, "animation": False}
        settings["final_episodes"] = 0
        summary = tfgail.train(preset, options.gin_param, **settings).summary
        policy = ServedPolicy(folder)
        figures = {"fine_tuned": measure(policy, make_env, FIRST_SEED, options.episodes)}
        next(x for x in policy.variables if "residual_strength" in x.name).assign(0)
        figures["clone"] = measure(policy, make_env, FIRST_SEED, options.episodes)
        minutes = round(minutes + summary["wall_seconds"] / 60, 1)
        run = {"run": folder.name, "minutes": minutes, "selected_step": summary["selected_step"]}
        print(json.dumps(run | figures), flush=True)


if __name__ == "__main__":
    main()
