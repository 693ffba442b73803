"""Trains LeRobot's diffusion policy on Push-T's states for a given time, and measures it.

../diffusion.py runs this in the peer's environment. The last line printed is JSON. The defaults are
the best small network that we found; LeRobot's own is sized for a GPU, and was not run.
Batches come from memory, and neither loading nor importing counts as training time.
"""

import argparse
import json
import math
import os
import statistics
import time
from typing import Any

import numpy as np

_HISTORY, _HORIZON, _DROPPED_FRAMES, _WARMUP = 2, 16, 7, 0.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demos")
    for name in ("seconds", "seed", "first_seed", "episodes"):
        parser.add_argument(name, type=int)
    parser.add_argument("--down_dims", type=int, nargs="+", default=[32, 64])
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--learning_rate", type=float, default=2e-3)
    parser.add_argument("--prediction_type", default="sample")
    parser.add_argument("--denoising_steps", type=int, default=10)
    options = parser.parse_args()
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(options.seed)
    data = dict(np.load(options.demos))
    policy, states, actions = _policy(options), _Range(data["states"]), _Range(data["actions"])
    steps = _train(policy, states.to(data["states"]), actions.to(data["actions"]), data, options)
    policy.eval()
    scores = _play(policy, states, actions, options.first_seed + np.arange(options.episodes))
    times, first = [], _batch(states.to(data["states"][:1]))
    for _ in range(30):
        policy.reset()
        start = time.perf_counter()
        policy.select_action(dict(first))
        times.append(time.perf_counter() - start)
    figures = {
        "score": scores.mean(),
        "error": scores.std() / len(scores) ** 0.5,
        "success": np.mean(scores >= 1),
        "plan_ms": 1000 * statistics.median(times),
        "gradient_steps": steps,
    }
    print(json.dumps({name: round(float(x), 3) for name, x in figures.items()}))


class _Range:
    """LeRobot's MIN_MAX normalisation."""

    def __init__(self, table: np.ndarray) -> None:
        self._low, self._half = table.min(0), np.ptp(table, axis=0) / 2

    def to(self, x: np.ndarray) -> Any:
        import torch

        return torch.tensor((x - self._low) / self._half - 1, dtype=torch.float32)

    def back(self, x: Any) -> np.ndarray:
        return (x.numpy() + 1) * self._half + self._low


def _policy(options: argparse.Namespace) -> Any:
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
    from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy

    config = DiffusionConfig(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
            "observation.environment_state": PolicyFeature(FeatureType.ENV, (3,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        down_dims=tuple(options.down_dims),
        prediction_type=options.prediction_type,
        noise_scheduler_type="DDIM",
        num_inference_steps=options.denoising_steps,
        device="cpu",
    )
    return DiffusionPolicy(config)


def _batch(states: Any) -> dict[str, Any]:
    return {"observation.state": states[..., :2], "observation.environment_state": states[..., 2:]}


def _train(policy: Any, states: Any, actions: Any, data: Any, options: argparse.Namespace) -> int:
    """Follows LeRobot's recipe, with its warm-up and cosine spread over the time allowed."""
    import torch

    lengths, offsets = data["lengths"], np.arange(_HORIZON) - _HISTORY + 1
    windows = np.concatenate(
        [
            start + (np.arange(length - _DROPPED_FRAMES)[:, None] + offsets).clip(0, length - 1)
            for start, length in zip(np.cumsum(lengths) - lengths, lengths, strict=True)
        ]
    )
    optimizer = torch.optim.Adam(
        policy.parameters(), betas=(0.95, 0.999), weight_decay=1e-6, fused=True
    )
    random, start, steps = np.random.default_rng(options.seed), time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / options.seconds) < 1:
        rate = min(done / _WARMUP, (1 + math.cos(math.pi * done)) / 2)
        optimizer.param_groups[0]["lr"] = options.learning_rate * rate
        rows = windows[random.integers(len(windows), size=options.batch_size)]
        targets = {"action": actions[rows], "action_is_pad": torch.zeros(rows.shape).bool()}
        optimizer.zero_grad()
        policy(_batch(states[rows[:, :_HISTORY]]) | targets)[0].backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 10.0, foreach=True)
        optimizer.step()
        steps += 1
    return steps


def _play(policy: Any, states: _Range, actions: _Range, seeds: np.ndarray) -> np.ndarray:
    """Returns each episode's best reward."""
    import gymnasium

    envs = [gymnasium.make("gym_pusht:gym_pusht/PushT-v0") for _ in seeds]
    seen = np.array([env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)])
    best, running = np.zeros(len(envs)), np.ones(len(envs), bool)
    policy.reset()
    while running.any():
        chosen = actions.back(policy.select_action(_batch(states.to(seen))))
        for i in np.flatnonzero(running):
            seen[i], reward, terminated, truncated, _ = envs[i].step(chosen[i])
            best[i], running[i] = max(best[i], float(reward)), not (terminated or truncated)
    return best


if __name__ == "__main__":
    main()
