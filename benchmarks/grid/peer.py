"""`imitation`'s side of the grid. It trains in its own environment, and is measured in ours."""

import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.grid.record import Figures
from benchmarks.grid.referee import Referee, Snapshot, greedy
from benchmarks.grid.rows import Row
from tfgail.core import specs
from tfgail.core.demonstrations import transitions_of
from tfgail.data.subset import subset
from tfgail.envs.task import Task


def train(
    row: Row,
    method: str,
    seed: int,
    data: Path,
    score: Callable[[float], float],
    python: Path,
    times: Mapping[int, float],
) -> Figures:
    """`times` gives the seconds after which it is measured, by their ratio to tfgail's."""
    referee = Referee(row, data)
    with tempfile.TemporaryDirectory() as scratch:
        demos, out = Path(scratch, "demos.npz"), Path(scratch, "weights.npz")
        _write_demonstrations(row, referee.task, demos)
        script = Path(__file__).with_name("peer_train.py")
        command = python, "-P", script, method, row.env, demos, seed, max(times.values()), out
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"imitation failed on {row.name}:\n{done.stderr}")
        snapshots = snapshots_of(dict(np.load(out)), referee.task.action_spec)
    figures: Figures = {"at": {}}
    for ratio, seconds in times.items():
        # The peer may finish the round that is under way.
        taken, policy = next(each for each in snapshots if each.seconds >= seconds)
        figures["at"][str(ratio)] = {"seconds": round(taken, 1), **referee.measure(policy, seed)}
    if row.races:
        figures["finishing_time"] = referee.finishing_time(snapshots, seed, score)
    return figures


def snapshots_of(weights: Mapping[str, np.ndarray], action_spec: Any) -> list[Snapshot]:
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
    return [
        Snapshot(float(seconds), greedy(network(index), action_spec))
        for index, seconds in enumerate(weights["seconds"])
    ]


def _write_demonstrations(row: Row, task: Task, path: Path) -> None:
    assert task.demonstrations is not None
    steps = transitions_of(subset(task.demonstrations, **row.subset), paired=row.state_only)
    low, high = (bound.astype(task.action_spec.dtype) for bound in specs.bounds(task.action_spec))
    np.savez(
        path,
        observations=steps.observation,
        actions=steps.action,
        # The peer wants them even where it does not read them.
        next_observations=steps.next_observation if row.state_only else steps.observation,
        terminals=steps.terminated,
        low=low,
        high=high,
        state_only=row.state_only,
    )
