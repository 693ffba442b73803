"""The time from command to policy on a slow simulator, and what Reverb costs.

    python -m benchmarks.scaling

It runs the untouched gail_ppo.gin in one process, which takes an hour, and then in several.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from benchmarks.timing import medians

_WAYS = {
    "One process": ["--gin_param=tfgail.train.env_processes=1"],
    "The default": [],
    "8 collectors": ["--collectors=8"],
}


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


if __name__ != "__main__":
    gymnasium.register("SlowCartPole-v0", f"{__name__}:SlowCartPole", max_episode_steps=500)


def seconds_to_policy(flags: list[str]) -> tuple[float, dict[str, Any]]:
    """Returns the command's wall time, and its summary."""
    from tfgail.data.builtin import builtin_demonstrations
    from tfgail.data.convert import convert

    with tempfile.TemporaryDirectory() as folder:
        convert(builtin_demonstrations("CartPole-v1"), demos := Path(folder, "demos.npz"))
        task = "--env=benchmarks.scaling:SlowCartPole-v0", f"--demos={demos}"
        command = sys.executable, "train_eval.py", "--gin_file=gail_ppo.gin", *task, *flags
        start = time.perf_counter()
        subprocess.run([*command, f"--root_dir={folder}/run"], check=True)
        seconds = time.perf_counter() - start
        return seconds, json.loads(Path(folder, "run/summary.json").read_text())


def reverb_costs() -> None:
    """Of sending an item and receiving it, through loopback. Random bytes do not compress."""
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
        small, large = medians([functools.partial(pass_on, item) for item in items], repeats=30)
    print(f"Reverb: {1e3 * small:.2f} ms an item, {1e9 * (large - small) / sizes[1]:.2f} ms a MB")


def main() -> None:
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    reverb_costs()
    alone = 0.0
    for name, flags in _WAYS.items():
        seconds, summary = seconds_to_policy(flags)
        alone, steps = alone or seconds, summary["env_steps"] + summary["evaluation_steps"]
        print(
            f"{name}: {seconds:.0f} s ({alone / seconds:.1f}x), {steps:,} steps, return "
            f"{summary['return_mean']:.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
