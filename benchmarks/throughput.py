"""Steps per second on the reference workload: tfgail against `imitation`'s GAIL, side by side.

Run it from the project's root on a quiet machine: python -m benchmarks.throughput
The first run installs the peer into an environment of its own.
"""

import argparse
import json
import multiprocessing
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
# Each is an environment, and the simulator that tfgail runs it on.
TASKS = (("CartPole-v1", "envpool"), ("HalfCheetah-v4", "envpool"), ("HalfCheetah-v4", "gymnasium"))
NUM_ENVS, ROLLOUT_STEPS = 16, 256
ROUNDS, PEER_ROUNDS, SIMULATED_STEPS = 20, 2, 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=peers.FOLDER)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_tfgail(*options.measure)))
        return

    peer = [peers.install(options.peer), HERE / "peer_gail.py"]
    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    for env_id, simulator in TASKS:
        with tempfile.TemporaryDirectory() as scratch:
            demos = write_demonstrations(env_id, Path(scratch, "demos.npz"))
            own = sys.executable, "-m", __spec__.name, "--measure", env_id, simulator, demos
            ours: dict[str, list[Any]] = {"in turn": [], "overlapped": []}
            theirs = []
            for _ in range(options.repeats):  # One after another, so that a slow spell hits all.
                for way, results in ours.items():
                    results.append(last_line(*own, way))
                if env_id == "CartPole-v1" or simulator == "gymnasium":
                    tries = [last_line(*peer, env_id, demos, PEER_ROUNDS, n) for n in thread_counts]
                    theirs.append(max(result["rate"] for result in tries))
        print(f"{env_id} on {simulator}; imitation's steps/s: {[round(x) for x in theirs]}")
        for way, results in ours.items():
            report(way, results, theirs)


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


def measure_tfgail(env_id: str, simulator: str, demos: str, way: str) -> dict[str, Any]:
    """Times the product's own loop, from the end of its first round to the end of its last."""
    started = time.perf_counter()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail import config

    marks = []
    with tempfile.TemporaryDirectory() as root:
        flags: dict[str, Any] = {
            "env": env_id,
            "demos": demos,
            "root_dir": root,
            "final_episodes": 0,
        }
        flags["steps"] = (ROUNDS + 1) * NUM_ENVS * ROLLOUT_STEPS
        if simulator == "gymnasium":  # A run this short would not start them by itself.
            flags |= {"use_envpool": False, "env_processes": len(os.sched_getaffinity(0))}
        overlap = [f"tfgail.RolloutFeed.overlap = {way == 'overlapped'}"]
        run = config.prepare_run(["gail_ppo.gin", str(HERE / "workload.gin")], overlap, flags)

        def mark(_: object) -> None:
            marks.append((time.perf_counter(), run.steps_taken, dict(run.clock.seconds)))

        config.execute(run, [mark])
    (start, first_step, before), (end, last_step, after) = marks[0], marks[-1]
    names = "simulate", "act", "reverb", "update"
    spent = {name: after[name] - before.get(name, 0.0) for name in names}
    spent["other"] = end - start - sum(spent.values())
    return {
        "rate": (last_step - first_step) / (end - start),
        "start_up": start - started,
        "round_ms": {name: 1000 * seconds / (len(marks) - 1) for name, seconds in spent.items()},
        "simulator_rate": (envpool_rate if simulator == "envpool" else gymnasium_rate)(env_id),
    }


def envpool_rate(env_id: str) -> float:
    """The bare simulator under random actions: the limit."""
    import numpy as np

    import tfgail

    env = tfgail.load_environment(env_id, num_envs=NUM_ENVS, seed=0)
    env.reset()
    space = env.simulator.single_action_space
    actions = np.array([[space.sample() for _ in range(NUM_ENVS)] for _ in range(SIMULATED_STEPS)])
    start = time.perf_counter()
    for action in actions:
        env.simulator.step(action)
    return len(actions) * NUM_ENVS / (time.perf_counter() - start)


def gymnasium_rate(env_id: str) -> float:
    """The sum over one process for each core, which never wait for each other."""
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        return sum(pool.map(_one_environments_rate, [env_id] * cores, 1))


def _one_environments_rate(env_id: str) -> float:
    import gymnasium

    env = gymnasium.make(env_id)
    actions = [env.action_space.sample() for _ in range(10 * SIMULATED_STEPS)]
    env.reset()
    start = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return len(actions) / (time.perf_counter() - start)


def report(way: str, ours: list[dict[str, Any]], theirs: list[float]) -> None:
    def median(results: list[dict[str, Any]], key: str) -> float:
        return statistics.median(result[key] for result in results)

    ratios = [round(a["rate"] / b, 1) for a, b in zip(ours, theirs, strict=False)]
    shares = [f"{each['rate'] / each['simulator_rate']:.0%}" for each in ours]
    rounds = [result["round_ms"] for result in ours]
    print(
        f"  {way}: {median(ours, 'rate'):,.0f} steps/s, after {median(ours, 'start_up'):.0f} s\n"
        f"    times imitation's: {ratios}\n"
        f"    of the simulator's {median(ours, 'simulator_rate'):,.0f}: {', '.join(shares)}\n"
        f"    a round, in ms: {', '.join(f'{x} {median(rounds, x):.0f}' for x in rounds[0])}",
        flush=True,
    )


if __name__ == "__main__":
    main()
