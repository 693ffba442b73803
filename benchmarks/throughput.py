"""Steps per second on the reference workload: tfgail against `imitation`'s GAIL, side by side.

Run it from the project's root on a quiet machine: python -m benchmarks.throughput
The first run installs the peer into an environment of its own.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.peers import last_line

HERE = Path(__file__).parent
TASKS = ("CartPole-v1", "HalfCheetah-v4")
NUM_ENVS, ROLLOUT_STEPS = 16, 256
ROUNDS, PEER_ROUNDS = 30, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=peers.FOLDER)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=2, metavar=("ENV", "DEMOS"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_tfgail(*options.measure)))
        return

    peer = [peers.install(options.peer), HERE / "peer_gail.py"]
    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    for env_id in TASKS:
        with tempfile.TemporaryDirectory() as scratch:
            demos = write_demonstrations(env_id, Path(scratch, "demos.npz"))
            ours, theirs = [], []
            for _ in range(options.repeats):  # In turn, so that a slow spell hits both.
                ours.append(
                    last_line(sys.executable, "-m", __spec__.name, "--measure", env_id, demos)
                )
                tries = [last_line(*peer, env_id, demos, PEER_ROUNDS, n) for n in thread_counts]
                theirs.append(max(tries, key=lambda result: result["rate"]))
        report(env_id, ours, theirs)


def write_demonstrations(env_id: str, path: Path) -> Path:
    """2,000 steps of random play, for both sides: the work of a round does not depend on skill."""
    import gymnasium
    import numpy as np

    env = gymnasium.make(env_id)
    env.action_space.seed(0)
    observation, steps = env.reset(seed=0)[0], []
    for _ in range(2000):
        action = env.action_space.sample()
        following, _, terminated, truncated, _ = env.step(action)
        steps.append((observation, action, following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = ("observations", "actions", "next_observations", "terminals", "timeouts")
    np.savez(path, **dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)))
    return path


def measure_tfgail(env_id: str, demos: str) -> dict[str, Any]:
    """Times the product's own loop, from the end of its first round to the end of its last."""
    started = time.perf_counter()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail import config

    marks = []
    with tempfile.TemporaryDirectory() as root:
        flags = {"env": env_id, "demos": demos, "root_dir": root, "final_episodes": 0}
        flags["steps"] = (ROUNDS + 1) * NUM_ENVS * ROLLOUT_STEPS
        run = config.prepare_run(["gail_ppo.gin", str(HERE / "workload.gin")], [], flags)

        def mark(_: object) -> None:
            marks.append((time.perf_counter(), run.steps_taken, dict(run.clock.seconds)))

        config.execute(run, [mark])
    (start, first_step, before), (end, last_step, after) = marks[0], marks[-1]
    spent = {name: after[name] - before[name] for name in ("simulate", "act", "reverb", "update")}
    spent["other"] = end - start - sum(spent.values())
    return {
        "rate": (last_step - first_step) / (end - start),
        "start_up": start - started,
        "round_ms": {name: 1000 * seconds / (len(marks) - 1) for name, seconds in spent.items()},
        "simulator_rate": simulator_rate(env_id),
    }


def simulator_rate(env_id: str) -> float:
    """The bare simulator under random actions: the limit."""
    import numpy as np

    import tfgail

    env = tfgail.load_environment(env_id, num_envs=NUM_ENVS, seed=0)
    env.reset()
    space = env.simulator.single_action_space
    actions = np.array([[space.sample() for _ in range(NUM_ENVS)] for _ in range(2000)])
    start = time.perf_counter()
    for action in actions:
        env.simulator.step(action)
    return len(actions) * NUM_ENVS / (time.perf_counter() - start)


def report(env_id: str, ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> None:
    def median(results: list[dict[str, Any]], key: str) -> float:
        return statistics.median(result[key] for result in results)

    ratios = [a["rate"] / b["rate"] for a, b in zip(ours, theirs, strict=True)]
    each = ", ".join(f"{ratio:.1f}" for ratio in ratios)
    print(f"{env_id}: {statistics.median(ratios):.1f}x (each repeat: {each})")
    for name, results in (("tfgail", ours), ("imitation", theirs)):
        rate, start_up = median(results, "rate"), median(results, "start_up")
        print(f"  {name:16}{rate:8,.0f} steps/s after {start_up:.0f} s of start-up (not counted)")
    print(f"  simulator alone {median(ours, 'simulator_rate'):8,.0f} steps/s")
    rounds = [result["round_ms"] for result in ours]
    parts = ", ".join(f"{name} {median(rounds, name):.0f}" for name in rounds[0])
    print(f"  a round, in ms: {parts}", flush=True)


if __name__ == "__main__":
    main()
