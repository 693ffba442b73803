"""Trains the presets on a masked task, on mixed actions, and with a stock network.

    python -m benchmarks.own_task [--only ROW ...] [--jobs 2]

A score is 0 for random legal actions and 1 for the script that generated the demonstrations. All
three play the same fresh episodes. Finished runs are reused.
"""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks import workers

SEEDS, RECORDED, FRESH = (0, 1, 2), range(20), range(2**30, 2**30 + 200)
STOCK_NETWORK = (
    "tfgail.PPOAgent.actor_network = @ActorDistributionNetwork",
    "ActorDistributionNetwork.fc_layer_params = (64, 64)",
)
SHORT_EPISODES = (  # Chosen on seed 100.
    "tfgail.train.steps = 300000",
    "RolloutFeed.rollout_steps = 64",
    "tfgail.PPOAgent.discount_factor = 0.9",
)
ROWS = {
    "masked-bc": ("masked", ["bc"], ()),
    "masked-gail_ppo": ("masked", ["gail_ppo"], ()),
    "masked-gail_dqn": ("masked", ["gail_dqn"], ()),
    "mixed-scratch": ("mixed", ["gail_ppo", "from_scratch"], ()),
    "mixed-scratch-tuned": ("mixed", ["gail_ppo", "from_scratch"], SHORT_EPISODES),
    "stock-network-scratch": ("cartpole", ["gail_ppo", "from_scratch"], STOCK_NETWORK),
}


class Gantry(gymnasium.Env):
    """Moves to the origin, along one chosen axis at a time. The reward is minus the distance."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Dict(axis=spaces.Discrete(2), move=spaces.Box(-0.5, 0.5, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._time = self.np_random.uniform(-4, 4, 2), 0
        return self._position.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._position[action["axis"]] += action["move"][0]
        self._time += 1
        reward = -float(np.linalg.norm(self._position))
        return self._position.astype(np.float32), reward, False, self._time == 20, {}


def to_origin(position: np.ndarray) -> dict[str, Any]:
    axis = np.abs(position).argmax()
    return {"axis": axis, "move": np.clip(-position[[axis]], -0.5, 0.5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/own_task"))
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they split the cores")
    options = parser.parse_args()
    with workers.pool(options.jobs) as pool:
        futures = {
            row: [pool.submit(measure, row, seed, options.runs) for seed in options.seeds]
            for row in options.only
        }
        for row, seeds in futures.items():
            print(f"| {row} | {' | '.join(future.result() for future in seeds)} |", flush=True)


def measure(row: str, seed: int, runs: Path) -> str:
    """Returns the exported policy's score, or on CartPole its return."""
    import tfgail
    from tfgail.data.recording import one_episode
    from tfgail.envs.source import EnvSource
    from tfgail.envs.spaces import specs_of
    from tfgail.evaluation.measurement import evaluate_policy
    from tfgail.export.served import ServedPolicy
    from tfgail.policies.function_policy import FunctionPolicy

    dispatch = importlib.import_module("examples.dispatch")  # mypy knows it as "dispatch".
    task, presets, bindings = ROWS[row]
    given: dict[str, Any] = {"root_dir": runs / f"{row}-{seed}", "seed": seed, "animation": False}
    if task == "cartpole":
        return f"{tfgail.train(presets, bindings, **given).summary['return_mean']:.1f}"
    is_masked, random = task == "masked", np.random.default_rng(0)
    given |= {"env": dispatch.load, "action_mask": "online"} if is_masked else {"env": Gantry}
    source = EnvSource(given["env"])
    env = source.make()
    env.action_space.seed(0)

    def play(act: Callable[[Any], Any], seeds: range) -> Any:
        return tfgail.Demonstrations(one_episode(env, lambda _: act, each) for each in seeds)

    def guess(x: Any) -> Any:
        return random.choice(x["online"].nonzero()[0]) if is_masked else env.action_space.sample()

    expert: Callable[[Any], Any] = dispatch.expert if is_masked else to_origin
    run = tfgail.train(presets, bindings, demos=play(expert, RECORDED), **given)
    served = ServedPolicy(run.root_dir)
    served.check_fits(*specs_of(env))
    ours = evaluate_policy(FunctionPolicy(served), source.make, FRESH, 100).episodes.return_mean
    low, high = (play(act, FRESH).return_mean for act in (guess, expert))
    return f"{(ours - low) / (high - low):.3f}"


if __name__ == "__main__":
    main()
