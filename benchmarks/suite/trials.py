"""Trains one policy on one task with no simulator, plays its export, and keeps the figures."""

import collections
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tfgail
from benchmarks.suite.baselines import NearestNeighbour
from benchmarks.suite.tasks import TASKS
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.export.served import ServedPolicy
from tfgail.policies.function_policy import FunctionPolicy

# Training's seeds are below this, so these episodes are new.
_FIRST_SEED, _MAX_STEPS = 2**30, 1000
_AVOIDING_ROUTES = 24


class Recipe(NamedTuple):
    """The arguments of `tfgail.train`, or without a preset the nearest-neighbour policy."""

    preset: str | None
    bindings: tuple[str, ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()


class Trials:
    """Runs each trial once, and keeps its figures in a file of its own under `runs`."""

    def __init__(self, data: Path, runs: Path) -> None:
        self._data, self._runs = data, runs

    def stored(self, task: str, name: str, seed: int) -> dict[str, Any] | None:
        path = self._runs / f"{task}-{name}-{seed}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def run(self, task: str, name: str, recipe: Recipe, seed: int, episodes: int | None) -> None:
        if self.stored(task, name, seed):
            return
        row, folder = TASKS[task], self._runs / f"{task}-{name}-{seed}"
        figures: dict[str, Any] = {}
        if recipe.preset is None:
            policy: Any = NearestNeighbour(row.load(self._data), seed)
        else:
            given = {"demos": row.demos(self._data), "root_dir": folder, "seed": seed}
            run = tfgail.train(recipe.preset, recipe.bindings, **given, **dict(recipe.settings))
            figures = {key: run.summary[key] for key in ("warnings", "predicted_completion")}
            figures["minutes"], policy = run.summary["wall_seconds"] / 60, ServedPolicy(folder)
        seeds = range(_FIRST_SEED, _FIRST_SEED + min(episodes or row.episodes, row.episodes))
        played = evaluate_policy(FunctionPolicy(policy), row.make_env, seeds, _MAX_STEPS)
        figures |= {"score": row.measure(played), "success": played.metrics()["success_rate"]}
        if task == "avoiding" and recipe == Recipe("flow.gin"):
            figures["sampled"] = _sampled_routes(policy, len(seeds))
        self._runs.mkdir(parents=True, exist_ok=True)
        folder.with_name(f"{folder.name}.json").write_text(json.dumps(figures))
        print(folder.name, json.dumps(figures), flush=True)


def _sampled_routes(policy: ServedPolicy, episodes: int) -> dict[str, float]:
    """Plays Avoiding by the signature `sample`: its success, and the entropy of its routes."""
    envs = [TASKS["avoiding"].make_env() for _ in range(episodes)]
    observations = np.stack([env.reset()[0] for env in envs])
    state = policy.signatures["initial_state"](batch_size=tf.constant(episodes))
    running, routes = set(range(episodes)), collections.Counter[Any]()
    for time in range(_MAX_STEPS):
        given = {"is_first": tf.fill([episodes], time == 0), "seed": tf.constant(time)}
        outputs = policy.signatures["sample"](observation=observations, **given, **state)
        state, actions = {name: outputs[name] for name in state}, outputs["action"].numpy()
        for row in sorted(running):
            observations[row], _, terminated, truncated, info = envs[row].step(actions[row])
            if terminated or truncated:
                running.remove(row)
                routes.update([info["route"]] * info["success"])
        if not running:
            break
    shares = [count / routes.total() for count in routes.values()]
    entropy = -sum(share * math.log(share, _AVOIDING_ROUTES) for share in shares)
    return {"success": routes.total() / episodes, "entropy": entropy}
