"""The time from command to policy on a slow simulator, and what passing an item on costs.

    python -m benchmarks.speed.scaling

It runs the untouched gail_ppo.gin in one process, which takes an hour, and then in several.
"""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.speed.default_job import TRAIN
from tfgail.data.builtin import builtin_demonstrations
from tfgail.data.convert import convert

_WAYS = {
    "One process": ["--gin_param=tfgail.train.env_processes=1"],
    "The default": [],
    "8 collectors": ["--collectors=8"],
}


def line(way: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        convert(builtin_demonstrations("CartPole-v1"), demos := Path(folder, "demos.npz"))
        task = "--env=benchmarks.tasks.slow:SlowCartPole-v0", f"--demos={demos}"
        flags = "--gin_file=gail_ppo.gin", f"--root_dir={folder}/run", *task, *_WAYS[way]
        seconds = harness.python_cost(*TRAIN, *flags).seconds
        summary = json.loads(Path(folder, "run/summary.json").read_text())
    steps = summary["env_steps"] + summary["evaluation_steps"]
    return [way, f"{seconds:.0f}", f"{steps:,}", f"{summary['return_mean']:.0f}"]


def reverb_costs() -> str:
    """Times sending an item and receiving it, through loopback. Random bytes do not compress."""
    from tfgail.distributed import exchange
    from tfgail.feeds.server import local_server

    sizes = (100, 20_000_000)
    with local_server(exchange.tables()) as server:
        roles = exchange.Exchange(f"127.0.0.1:{server.port}")

        def pass_on(item: np.ndarray) -> None:
            roles.send(exchange.ROLLOUTS, {}, [item])
            roles.sizes()
            roles.receive(exchange.ROLLOUTS)

        items = [np.random.default_rng(0).integers(256, size=n, dtype=np.uint8) for n in sizes]
        small, large = harness.medians([functools.partial(pass_on, x) for x in items], repeats=30)
    return f"Reverb: {1e3 * small:.2f} ms an item, {1e9 * (large - small) / sizes[1]:.2f} ms a MB"


if __name__ == "__main__":
    print(harness.call(reverb_costs), flush=True)
    print(harness.table(["Way", "Seconds", "Steps", "Return"], map(line, _WAYS)))
