"""flow.gin against LeRobot's diffusion policy on Push-T from states, with equal training time.

    python -m benchmarks.diffusion --data FOLDER [--seeds 0 1 2] [-- PEER_OPTIONS]

Both get the cores that this process has, and meet the same episodes. The first run installs the
peer, which takes several gigabytes.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import latency, peers
from benchmarks.people import FIRST_SEED, measure, task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer", type=Path, default=peers.FOLDER.with_name(".venv-lerobot"))
    parser.add_argument("--runs", type=Path, default=Path("runs/people"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("peer_options", nargs="*", help="options of peer_diffusion.py")
    options = parser.parse_args()
    peer = peers.install(options.peer, peers.LEROBOT), Path(__file__).with_name("peer_diffusion.py")
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    import tfgail
    from tfgail.export.served import ServedPolicy

    demos, make_env = task("states", options.data)
    for seed in options.seeds:
        folder = options.runs / f"states-flow-{seed}"
        run = tfgail.train("flow.gin", demos=demos, root_dir=folder, seed=seed)
        seconds = round(run.summary["wall_seconds"])
        ours = measure(ServedPolicy(folder), make_env, FIRST_SEED, options.episodes)
        plan_ms = np.round(latency.milliseconds(folder), 2).tolist()
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(
                file.name,
                states=np.concatenate([e.observations[: len(e)] for e in demos.episodes]),
                actions=np.concatenate([e.actions for e in demos.episodes]),
                lengths=[len(e) for e in demos.episodes],
            )
            arguments = file.name, seconds, seed, FIRST_SEED, options.episodes
            theirs = peers.last_line(*peer, *arguments, *options.peer_options)
        figures = {"tfgail": ours | {"plan_ms": plan_ms}, "lerobot": theirs}
        print(json.dumps({"seed": seed, "seconds": seconds} | figures), flush=True)


if __name__ == "__main__":
    main()
