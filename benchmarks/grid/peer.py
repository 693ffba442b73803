"""`imitation`'s side of the grid. It trains in its own environment, and is measured in ours."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.grid.record import Figures
from benchmarks.grid.referee import Referee, greedy
from benchmarks.grid.rows import Row
from benchmarks.peers import last_line
from tfgail.core.demonstrations import transitions_of
from tfgail.data.subset import subset
from tfgail.envs.task import Task
from tfgail.export.expert import Expert

_GAIL_CHECKPOINTS = 10


def train(row: Row, seed: int, data: Path, python: Path, seconds: float) -> Figures:
    """Its BC is free, and its GAIL then has `seconds`. The true return picks the checkpoint."""
    referee = Referee(row, data)
    with tempfile.TemporaryDirectory() as scratch:
        demos, out = Path(scratch, "demos.npz"), Path(scratch, "weights.npz")
        _write_demonstrations(row, referee.task, demos)
        script = Path(__file__).with_name("peer_train.py")
        figures = last_line(python, "-P", script, row.env, demos, seed, seconds, out)
        weights = dict(np.load(out))
    policies, steps = policies_of(weights, referee.task.action_spec), weights["steps"]
    cloned = np.count_nonzero(steps == 0)
    spread = np.linspace(cloned, len(steps) - 1, _GAIL_CHECKPOINTS + 1)[1:].round().astype(int)
    indices = [*range(cloned), *np.unique(spread)]
    best = indices[referee.best_of([policies[index] for index in indices], seed)]
    return figures | {"selected_step": int(steps[best])} | referee.measure(policies[best], seed)


def policies_of(weights: Mapping[str, np.ndarray], action_spec: Any) -> list[Expert]:
    """From what peer_train.py saved."""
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
    return [greedy(network(index), action_spec) for index in range(len(weights["steps"]))]


def _write_demonstrations(row: Row, task: Task, path: Path) -> None:
    assert task.demonstrations is not None
    steps = transitions_of(subset(task.demonstrations, **row.subset), paired=row.state_only)
    np.savez(
        path,
        observations=steps.observation,
        actions=steps.action,
        # The peer wants them even where it does not read them.
        next_observations=steps.next_observation if row.state_only else steps.observation,
        terminals=steps.terminated,
        state_only=row.state_only,
    )
