"""`imitation`'s side of the grid. It trains in its own environment, and is measured in ours."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import tfgail
from benchmarks.harness import Figures, last_line
from benchmarks.harness.playing import Act
from benchmarks.peers.grid.measuring import best_of, greedy, measure
from benchmarks.peers.grid.rows import Row
from benchmarks.peers.install import PROGRAMS
from tfgail.core.demonstrations import transitions_of
from tfgail.data.subset import subset

_GAIL_CHECKPOINTS = 10


def train(row: Row, seed: int, data: Path, python: Path, seconds: float) -> Figures:
    """Its BC is free, and its GAIL then has `seconds`. The true return picks the checkpoint."""
    with tempfile.TemporaryDirectory() as scratch:
        demos, out = Path(scratch, "demos.npz"), Path(scratch, "weights.npz")
        _write_demonstrations(row, data, demos)
        script = PROGRAMS / "imitation_grid.py"
        figures = last_line(python, "-P", script, row.env, demos, seed, seconds, out)
        weights = dict(np.load(out))
    policies, steps = policies_of(weights, gymnasium.make(row.env).action_space), weights["steps"]
    cloned = np.count_nonzero(steps == 0)
    spread = np.linspace(cloned, len(steps) - 1, _GAIL_CHECKPOINTS + 1)[1:].round().astype(int)
    indices = [*range(cloned), *np.unique(spread)]
    best = indices[best_of(row, [policies[index] for index in indices], seed)]
    return figures | {"selected_step": int(steps[best])} | measure(row, policies[best], seed)


def policies_of(weights: Mapping[str, np.ndarray], action_space: Any) -> list[Act]:
    """Rebuilds the policies from what imitation_grid.py saved."""
    depth = sum(name.startswith("kernel") for name in weights)

    def network(index: int) -> Callable[[np.ndarray], np.ndarray]:
        def output(observation: np.ndarray) -> np.ndarray:
            x = (observation - weights["mean"][index]) / weights["scale"][index]
            for layer in range(depth):
                if layer:
                    x = np.maximum(x, 0) if weights["relu"] else np.tanh(x)
                x = x @ weights[f"kernel{layer}"][index] + weights[f"bias{layer}"][index]
            return x

        return output

    latest = network(-1)(weights["probe"])
    np.testing.assert_allclose(latest, weights["probe_output"], rtol=1e-3, atol=1e-3)
    return [greedy(network(index), action_space) for index in range(len(weights["steps"]))]


def _write_demonstrations(row: Row, data: Path, path: Path) -> None:
    chosen = subset(tfgail.load_demonstrations(data / row.demos), **row.subset)
    steps = transitions_of(chosen, paired=row.state_only)
    np.savez(
        path,
        observations=steps.observation,
        actions=steps.action,
        # The peer wants them even where it does not read them.
        next_observations=steps.next_observation if row.state_only else steps.observation,
        terminals=steps.terminated,
        state_only=row.state_only,
    )
