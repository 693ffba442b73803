"""flow.gin against bc.gin on demonstrations by trained policies, which need no generative head.

python -m benchmarks.machine_experts --data FOLDER [--seeds 0 1 2]
"""

import argparse
import tempfile
from pathlib import Path

TASKS = {
    "Hopper-v4": "cs285/expert_data_Hopper-v4.pkl",
    "HalfCheetah-v4": "cs285/expert_data_HalfCheetah-v4.pkl",
    "Walker2d-v4": "cs285/expert_data_Walker2d-v4.pkl",
    "Pendulum-v1": "imitation/pendulum.npz",
    "MountainCarContinuous-v0": "ilpyt/MountainCarContinuous-v0/demos.pkl",
    "LunarLander-v3": "ilpyt/LunarLander-v2",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--envs", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--presets", nargs="+", default=["bc.gin", "flow.gin"])
    parser.add_argument("--gin_param", action="append", default=[])
    options = parser.parse_args()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    import tfgail

    def mean_return(env: str, preset: str, seed: int) -> str:
        task = {"env": env, "demos": options.data / TASKS[env], "final_episodes": 50}
        with tempfile.TemporaryDirectory() as folder:
            settings = {"root_dir": folder, "seed": seed, "animation": False, **task}
            run = tfgail.train(preset, options.gin_param, **settings)
            return f"{run.summary['return_mean']:.1f}"

    print(f"| Task | {' | '.join(options.presets)} |\n|---|{'---|' * len(options.presets)}")
    for env in options.envs:
        cells = (
            ", ".join(mean_return(env, preset, seed) for seed in options.seeds)
            for preset in options.presets
        )
        print(f"| {env} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
