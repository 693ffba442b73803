"""A run's state, apart from its agent's variables."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass
class Candidate:
    """A snapshot of the policy's variables at one step, and its evaluation score.

    `success` is its success rate, where the run learns from the task's reward and the task has one.
    """

    step: int
    score: float
    weights: dict[str, np.ndarray]
    success: float | None = None


@dataclasses.dataclass
class RunState:
    """The progress of a run, which every checkpoint stores.

    Attributes:
        steps: Environment steps so far, or gradient steps where training is offline.
        evaluation_steps: Environment steps spent on policy selection, and never learned from.
        wall_seconds: The total wall time, including that before any resume.
        stopped_early: Whether the score has stopped improving.
        may_stop_early: False once a run that stopped early has been asked for more steps.
        history: The step and metrics of every periodic evaluation.
        curves: The step and the agent's training metrics, at a few hundred points of the run.
        candidates: The best policies so far, best first.
        step_limit: The steps that the run was last given, or 0 in a checkpoint of format 1.
        settings: The settings that this state was reached with; empty in format 1.
        changed_at: The step at which they last changed, from which early stopping counts.
        start_steps: None once the agent is initialised. Until then, the gradient steps that the
            clone of a fine-tuning run has taken, or 0.
        time_budget: The plan by which the run keeps to `--minutes`; see `TimeBudget`.
    """

    steps: int = 0
    evaluation_steps: int = 0
    wall_seconds: float = 0.0
    stopped_early: bool = False
    may_stop_early: bool = True
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    curves: list[dict[str, float]] = dataclasses.field(default_factory=list)
    candidates: list[Candidate] = dataclasses.field(default_factory=list)
    step_limit: int = 0
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    changed_at: int = 0
    start_steps: int | None = None
    time_budget: dict[str, Any] = dataclasses.field(default_factory=dict)
