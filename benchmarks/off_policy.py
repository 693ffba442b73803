"""Updates per second of DQN and SAC: tfgail, TF-Agents' own, and Stable-Baselines3, side by side.

Run it from the project's root on a quiet machine: python -m benchmarks.off_policy
All have 64 x 64 networks, batches of 128 and one-step returns. The time is that of sampling and
updating; ours also includes its writes to Reverb.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import peers
from benchmarks.peers import last_line
from benchmarks.throughput import HERE
from tfgail.cli.quiet import quiet_start

TASKS = {"dqn": "CartPole-v1", "sac": "Pendulum-v1"}
BATCH_SIZE = 128
STOCK_UPDATES = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=peers.FOLDER)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    peer = [peers.install(options.peer), HERE / "peer_sb3.py"]
    quiet_start()
    for name, env_id in TASKS.items():
        stock, rates = stock_timer(name, env_id), []
        for _ in range(options.repeats):
            ours, theirs = measure_tfgail(name), stock()
            threads = sorted({1, len(os.sched_getaffinity(0))})
            tries = [last_line(*peer, name, env_id, BATCH_SIZE, count) for count in threads]
            rates.append((ours, theirs, max(result["rate"] for result in tries)))
        print(f"{name}: {statistics.median(rate[0] for rate in rates):,.0f} updates/s")
        for column, other in ((1, "TF-Agents"), (2, f"Stable-Baselines3 {tries[0]['version']}")):
            ratios = [rate[0] / rate[column] for rate in rates]
            print(
                f"  {statistics.median(ratios):.1f}x {other} at "
                f"{statistics.median(rate[column] for rate in rates):,.0f} "
                f"(each repeat: {', '.join(f'{ratio:.1f}' for ratio in ratios)})",
                flush=True,
            )


def measure_tfgail(name: str) -> float:
    """The preset's own loop, from the end of its first round to the end of its last."""
    from tfgail import config

    bindings = [f"tfgail.{name.upper()}Agent.n_step = 1", "tfgail.DQNAgent.dueling = False"]
    bindings += [f"tfgail.ReplayFeed.batch_size = {BATCH_SIZE}", "tfgail.ReplayFeed.updates = 32"]
    marks = []
    with tempfile.TemporaryDirectory() as root:
        flags = {"root_dir": root, "steps": 6000, "evaluations": 0, "final_episodes": 0}
        run = config.prepare_run([name], bindings, flags)
        seconds = run.clock.seconds
        config.execute(run, [lambda _: marks.append(seconds["reverb"] + seconds["update"])])
    return 32 * (len(marks) - 1) / (marks[-1] - marks[0])


def stock_timer(name: str, env_id: str) -> Callable[[], float]:
    """The stock agent under `tf.function`, fed by `ReverbReplayBuffer` with prefetching."""
    import reverb
    from tf_agents.drivers.py_driver import PyDriver
    from tf_agents.policies.random_py_policy import RandomPyPolicy
    from tf_agents.replay_buffers import ReverbReplayBuffer
    from tf_agents.replay_buffers.reverb_utils import ReverbAddTrajectoryObserver
    from tf_agents.specs import tensor_spec
    from tf_agents.utils import common

    import tfgail
    from benchmarks import stock_agents
    from tfgail.feeds.server import local_server

    env = tfgail.load_environment(env_id, seed=0)
    specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
    agent = stock_agents.stock_sac(*specs) if name == "sac" else stock_agents.stock_dqn(*specs, 1)
    train = common.function(agent.train)

    def measure() -> float:
        table = reverb.Table(
            "replay",
            reverb.selectors.Uniform(),
            reverb.selectors.Fifo(),
            100_000,
            reverb.rate_limiters.MinSize(1),
            signature=tensor_spec.add_outer_dim(agent.collect_data_spec),
        )
        with local_server([table]) as server:
            replay = ReverbReplayBuffer(
                agent.collect_data_spec, "replay", 2, f"localhost:{server.port}"
            )
            observer = ReverbAddTrajectoryObserver(replay.py_client, "replay", 2)
            policy = RandomPyPolicy(env.time_step_spec(), env.action_spec())
            PyDriver(env, policy, [observer], max_steps=1000).run(env.reset())
            observer.close()
            batches = iter(replay.as_dataset(BATCH_SIZE, 2).prefetch(3))
            for _ in range(20):  # Tracing, and using up what was fetched meanwhile
                train(next(batches)[0])
            start = time.perf_counter()
            for _ in range(STOCK_UPDATES):
                train(next(batches)[0])
            rate = STOCK_UPDATES / (time.perf_counter() - start)
            del batches
        return rate

    return measure


if __name__ == "__main__":
    main()
