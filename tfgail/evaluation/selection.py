"""Periodic evaluation, early stopping, and the choice of the policy to export."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.agents.common import assign
from tfgail.core.run_state import Candidate, RunState
from tfgail.evaluation.evaluators import EvaluationResult, Evaluator
from tfgail.policies.export import check_finite
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted

_FINALISTS = 3
_MOST_UNANSWERED = 3
# Distances, in the expert's deviations.
_NEAR, _SLIGHT_GAIN = 0.2, 0.02


def policy_variables(agent: TFAgent) -> list[tf.Variable]:
    """A TF-Agents network counts any variable that it was made with as its own."""
    return [v for v in agent.policy.variables() if v is not agent.train_step_counter]


class AsyncEvaluator(Protocol):
    """Judges policies elsewhere, while training goes on."""

    def ask(self, step: int, weights: list[np.ndarray]) -> bool:
        """Returns whether it has taken the policy on."""

    def answers(self) -> Iterator[tuple[int, EvaluationResult]]:
        """Those that have arrived."""

    def give_up(self) -> None:
        """Takes nothing more on until it next shows a sign of life."""


class PolicySelector:
    """A hook that judges the policy every `interval` steps and keeps the best few.

    Args:
        variables: The policy's.
        judge: Scores the policy as it stands.
        state: Holds the candidates and the history.
        interval: Steps between evaluations.
        patience: Evaluations without a new best after which the run stops, or None.
        settle_steps: The same in steps, for a distance that is small and barely falls, or None.
        report: Is given each evaluation's figures.
        clock: Times the evaluations.
        helper: What it leaves unanswered is judged here.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        evaluator: Evaluator,
        state: RunState,
        *,
        interval: int,
        patience: int | None,
        settle_steps: int | None = None,
        report: Callable[[dict[str, float]], None],
        clock: Clock,
        helper: AsyncEvaluator | None = None,
    ) -> None:
        self._variables = variables
        self._evaluator = evaluator
        self._state = state
        self._interval = interval
        self._patience = patience
        self._settle_steps = settle_steps
        self._report = report
        self._clock = clock
        self._helper = helper
        self._asked: dict[int, list[np.ndarray]] = {}
        self._latest = state.history[-1]["step"] if state.history else -1

    def __call__(self, loss_info: LossInfo) -> None:
        self._hear()
        if self._state.steps // self._interval > self._latest // self._interval:
            self._nominate(self._helper)
        if self._helper and len(self._asked) > _MOST_UNANSWERED:
            self._helper.give_up()
            self._take_back()

    def evaluate(self) -> None:
        """Makes the policy a candidate, unless this step is one already, and judges all."""
        if self._latest != self._state.steps:
            self._nominate(None)
        self._hear()
        while self._asked:
            self._take_back()
            self._hear()

    def _nominate(self, helper: AsyncEvaluator | None) -> None:
        check_finite(self._variables)
        self._latest, weights = self._state.steps, [v.numpy() for v in self._variables]
        if helper and helper.ask(self._latest, weights):
            self._asked[self._latest] = weights
        else:
            self._admit(self._latest, weights, self._judged(final=False))

    def _hear(self) -> None:
        for step, result in self._helper.answers() if self._helper else ():
            self._state.evaluation_steps += result.env_steps
            if step in self._asked:
                self._admit(step, self._asked.pop(step), result)

    def _take_back(self) -> None:
        """The newest, which the helper would come to last."""
        (step, weights), now = self._asked.popitem(), [v.numpy() for v in self._variables]
        try:
            assign(self._variables, weights)
            self._admit(step, weights, self._judged(final=False))
        finally:
            with uninterrupted():
                assign(self._variables, now)

    def _admit(self, step: int, weights: list[np.ndarray], result: EvaluationResult) -> None:
        state = self._state
        score = 0.0 if self._evaluator.name == "latest" else result.score
        candidates = [Candidate(step, score, weights), *state.candidates]
        # A tie goes to the policy that has trained longer.
        state.candidates = sorted(candidates, key=lambda c: (c.score, -c.step))[:_FINALISTS]
        state.history.append({"step": step, **result.figures})
        state.history.sort(key=lambda entry: entry["step"])
        self._report(result.figures)
        since_best = sum(entry["step"] > state.candidates[0].step for entry in state.history)
        impatient = self._patience is not None and since_best >= self._patience
        state.stopped_early = state.may_stop_early and (impatient or self._has_settled())

    def _has_settled(self) -> bool:
        """All the finalists must be near the expert, since one may have been lucky.

        A policy that is still far goes on: learning often starts slowly.
        """
        history, finalists = self._state.history, self._state.candidates
        if self._settle_steps is None or len(finalists) < _FINALISTS:
            return False
        cutoff = history[-1]["step"] - self._settle_steps
        earlier = min((e["distance"] for e in history if e["step"] <= cutoff), default=np.inf)
        return finalists[-1].score <= _NEAR and earlier - finalists[0].score <= _SLIGHT_GAIN

    def adopt_leader(self) -> int:
        """Gives the policy the best weights so far, at once, and returns their step."""
        return (
            self._adopt(self._state.candidates[0]) if self._state.candidates else self._state.steps
        )

    def adopt_winner(self) -> tuple[int, dict[str, float]]:
        """Judges the finalists afresh, and gives the policy the winner's weights."""
        if self._evaluator.name == "latest":
            step = self.adopt_leader()
            return step, {} if self._evaluator.plays else self._judged(final=True).figures
        results = []
        for candidate in self._state.candidates:
            self._adopt(candidate)
            results.append((self._judged(final=True), candidate))
        result, winner = min(results, key=lambda result: result[0].score)
        return self._adopt(winner), result.figures

    def _judged(self, *, final: bool) -> EvaluationResult:
        with self._clock.measure("evaluate"):
            result = self._evaluator(final=final)
        self._state.evaluation_steps += result.env_steps
        return result

    def _adopt(self, candidate: Candidate) -> int:
        assign(self._variables, candidate.weights)
        return candidate.step
