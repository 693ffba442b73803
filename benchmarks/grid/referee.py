"""Measures every method's policies alike, on Gymnasium's own simulators."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.specs.array_spec import sample_spec_nest

from benchmarks.grid.record import Figures
from benchmarks.grid.rows import Row
from tfgail import config
from tfgail.core import specs
from tfgail.envs.task import Task
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.export.expert import Expert
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.training.task import load_task

EPISODES = 50
# Runs draw their own environments' seeds from below this.
_FIRST_SEED = 2**31
_SELECTION_SEEDS, _SELECTION_EPISODES = 10**6, 5


class Referee:
    def __init__(self, row: Row, data: Path) -> None:
        self.task = task_of(row, data)

    def measure(self, policy: Expert, seed: int, episodes: int = EPISODES) -> Figures:
        first = _FIRST_SEED + seed * EPISODES
        game = self.task.make_gymnasium, range(first, first + episodes), self.task.horizon
        figures = evaluate_policy(FunctionPolicy(policy), *game).metrics()
        return {"return": round(figures["return_mean"], 2), "success": figures["success_rate"]}

    def baselines(self) -> Figures:
        """The returns that score 0 and 1."""
        assert self.task.demonstrations is not None
        spec, draws = self.task.action_spec, np.random.RandomState(0)
        random = self.measure(lambda x: sample_spec_nest(spec, draws, x.step_type.shape), 0)[
            "return"
        ]
        return {"random": random, "expert": round(self.task.demonstrations.return_mean or 0, 2)}

    def best_of(self, policies: Sequence[Expert], seed: int) -> int:
        """Returns the index of the highest return, on other episodes than `measure` plays."""
        episodes = seed + _SELECTION_SEEDS, _SELECTION_EPISODES
        return int(np.argmax([self.measure(policy, *episodes)["return"] for policy in policies]))


def task_of(row: Row, data: Path) -> Task:
    """With all of the file's demonstrations."""
    job = config.prepare_train_config(["bc"], [], {"env": row.env, "demos": str(data / row.demos)})
    return load_task(job, needs_env=True, needs_demos=True)


def greedy(output: Callable[[np.ndarray], np.ndarray], action_spec: Any) -> Expert:
    """Acts on a network's output, which is logits or else actions in the environment's units."""
    if not specs.is_continuous(action_spec):
        return lambda step: output(step.observation).argmax(-1)
    return lambda step: np.clip(output(step.observation), *specs.bounds(action_spec))
