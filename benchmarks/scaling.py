"""Steps a second with 1 to 8 collectors of a slow simulator, and what Reverb costs.

    python -m benchmarks.scaling

The rate is gail_ppo.gin's, without evaluations, from the end of its third round on.
"""

import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from benchmarks.timing import medians

_ROUNDS, _UNCOUNTED = 12, 3


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


if __name__ != "__main__":
    gymnasium.register("SlowCartPole-v0", f"{__name__}:SlowCartPole", max_episode_steps=500)


def rate(collectors: int) -> float:
    from tfgail import config
    from tfgail.data.builtin import builtin_demonstrations
    from tfgail.data.convert import convert

    with tempfile.TemporaryDirectory() as folder:
        convert(builtin_demonstrations("CartPole-v1"), demos := Path(folder, "demos.npz"))
        flags = {"env": "benchmarks.scaling:SlowCartPole-v0", "demos": str(demos)}
        sizes = {"collectors": collectors, "steps": _ROUNDS * 256 * collectors}
        quiet = {"root_dir": f"{folder}/run", "evaluations": 0, "final_episodes": 0}
        binding = f"tfgail.RolloutFeed.num_envs = {collectors}"
        run, marks = config.prepare_run(["gail_ppo"], [binding], flags | sizes | quiet), []
        config.execute(run, [lambda _: marks.append((run.steps_taken, time.perf_counter()))])
    steps, seconds = np.subtract(marks[-1], marks[_UNCOUNTED - 1])
    return steps / seconds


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
    rates = {collectors: rate(collectors) for collectors in (1, 2, 4, 8)}
    for collectors, each in rates.items():
        print(f"{collectors} collectors: {each:.0f} steps/s ({each / rates[1]:.2f}x)")


if __name__ == "__main__":
    main()
