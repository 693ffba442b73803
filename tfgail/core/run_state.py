"""What a run knows about itself, apart from its agent's variables."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass
class Candidate:
    """The policy's variables at one step, and their score."""

    step: int
    score: float
    weights: list[np.ndarray]


@dataclasses.dataclass
class RunState:
    """Saved with every checkpoint.

    Attributes:
        steps: Environment steps so far, or gradient steps where training is offline.
        evaluation_steps: Environment steps spent on picking the policy, which it never learns from.
        wall_seconds: Over all sittings.
        stopped_early: Whether the score has stopped improving.
        may_stop_early: False once a run that stopped early has been asked for more steps.
        history: The step and figures of every periodic evaluation.
        curves: The step and the agent's own figures, at a few hundred points of the run.
        candidates: The best policies so far, best first.
    """

    steps: int = 0
    evaluation_steps: int = 0
    wall_seconds: float = 0.0
    stopped_early: bool = False
    may_stop_early: bool = True
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    curves: list[dict[str, float]] = dataclasses.field(default_factory=list)
    candidates: list[Candidate] = dataclasses.field(default_factory=list)
