"""Periodic evaluation, early stopping, and the choice of the policy to export."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tfgail.core.run_state import Candidate, RunState
from tfgail.evaluation.evaluators import EvaluationResult, Evaluator
from tfgail.policies.export import check_finite
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.storage.names import Weights, assign_by_name, values_of

NUM_CANDIDATES = 3
_MAX_PENDING = 3
# These distances are in units of the expert's standard deviation.
_SETTLED_DISTANCE, _MIN_IMPROVEMENT = 0.2, 0.02
# The distance is noisy, so a fine-tuned policy must come below this fraction of its clone's.
_CLONE_ADVANTAGE = 0.8


class AsyncEvaluator(Protocol):
    """Evaluates candidates in another process, while training continues."""

    def submit(self, step: int, weights: Weights) -> bool:
        """Sends a candidate for evaluation, and returns whether it was accepted."""

    def poll(self) -> Iterator[tuple[int, EvaluationResult]]:
        """Yields the step and result of each evaluation that has finished."""

    def mark_unavailable(self) -> None:
        """Accepts no more candidates until the evaluator next reports in."""


class PolicySelector:
    """A hook that evaluates the policy every `interval` steps and keeps the best candidates.

    Args:
        variables: The policy's variables, by name.
        evaluator: Scores the policy with its current weights.
        state: The run's state, in which the candidates and the history are kept.
        interval: The number of steps between evaluations.
        patience: The number of evaluations without a new best after which the run stops, or None.
        settle_steps: The number of steps after which the run stops if the distance is small and has
            barely fallen, or None.
        keeps_first: Whether the policy of step 0 stays a candidate, however it ranks.
        report: Is called with each evaluation's metrics.
        clock: Records the time that evaluations take.
        async_evaluator: Takes over the periodic evaluations. Any candidate for which it returns no
            result is evaluated in this process.
    """

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        evaluator: Evaluator,
        state: RunState,
        *,
        interval: int,
        patience: int | None,
        settle_steps: int | None = None,
        keeps_first: bool = False,
        report: Callable[[dict[str, float]], None],
        clock: Clock,
        async_evaluator: AsyncEvaluator | None = None,
    ) -> None:
        self._variables = variables
        self._evaluator = evaluator
        self._state = state
        self._interval = interval
        self._patience = patience
        self._settle_steps = settle_steps
        self._keeps_first = keeps_first
        self._report = report
        self._clock = clock
        self._async_evaluator = async_evaluator
        self._pending: dict[int, Weights] = {}
        self._latest_step = state.history[-1]["step"] if state.history else -1

    def __call__(self, loss_info: LossInfo) -> None:
        self._poll()
        if self._state.steps // self._interval > self._latest_step // self._interval:
            self._add_candidate(self._async_evaluator)
        if self._async_evaluator and len(self._pending) > _MAX_PENDING:
            self._async_evaluator.mark_unavailable()
            self._evaluate_pending()

    def evaluate(self) -> None:
        """Adds the current policy as a candidate if it is new, and finishes all evaluations."""
        if self._latest_step != self._state.steps:
            self._add_candidate(None)
        self._poll()
        while self._pending:
            self._evaluate_pending()
            self._poll()

    def rescore(self) -> None:
        """Scores the candidates again, since the settings or the demonstrations have changed."""
        state = self._state
        for candidate in state.candidates:
            is_scored = self._evaluator.name != "latest"
            candidate.score = self._evaluate_weights(candidate.weights).score if is_scored else 0.0
        state.candidates.sort(key=_rank)

    def _add_candidate(self, async_evaluator: AsyncEvaluator | None) -> None:
        check_finite(self._variables.values())
        self._latest_step, weights = self._state.steps, values_of(self._variables)
        if async_evaluator and async_evaluator.submit(self._latest_step, weights):
            self._pending[self._latest_step] = weights
        else:
            self._record(self._latest_step, weights, self._run_evaluator(final=False))

    def _poll(self) -> None:
        for step, result in self._async_evaluator.poll() if self._async_evaluator else ():
            self._state.evaluation_steps += result.env_steps
            if step in self._pending:
                self._record(step, self._pending.pop(step), result)

    def _evaluate_pending(self) -> None:
        """Evaluates the newest pending candidate, which the async evaluator would reach last."""
        step, weights = self._pending.popitem()
        self._record(step, weights, self._evaluate_weights(weights))

    def _evaluate_weights(self, weights: Weights) -> EvaluationResult:
        current = values_of(self._variables)
        try:
            assign_by_name(self._variables, weights)
            return self._run_evaluator(final=False)
        finally:
            with uninterrupted():
                assign_by_name(self._variables, current)

    def _record(self, step: int, weights: Weights, result: EvaluationResult) -> None:
        state = self._state
        score = 0.0 if self._evaluator.name == "latest" else result.score
        ranked = sorted([Candidate(step, score, weights), *state.candidates], key=_rank)
        first = [x for x in ranked[NUM_CANDIDATES:] if self._keeps_first and x.step == 0]
        state.candidates = ranked[:NUM_CANDIDATES] + first
        state.history.append({"step": step, **result.metrics})
        state.history.sort(key=lambda entry: entry["step"])
        self._report(result.metrics)
        best_step = max(state.candidates[0].step, state.changed_at)
        since_best = sum(entry["step"] > best_step for entry in state.history)
        out_of_patience = self._patience is not None and since_best >= self._patience
        state.stopped_early = state.may_stop_early and (out_of_patience or self._has_settled())

    def _has_settled(self) -> bool:
        """Returns whether the distance is small and has stopped falling.

        All candidates must be near the expert, since one may have been lucky. A policy that is
        still far away keeps training, because learning often starts slowly.
        """
        history, candidates = self._state.history, self._state.candidates
        if self._settle_steps is None or len(candidates) < NUM_CANDIDATES:
            return False
        cutoff = history[-1]["step"] - self._settle_steps
        if cutoff < self._state.changed_at:
            return False
        earlier = min((e["distance"] for e in history if e["step"] <= cutoff), default=np.inf)
        return (
            candidates[NUM_CANDIDATES - 1].score <= _SETTLED_DISTANCE
            and earlier - candidates[0].score <= _MIN_IMPROVEMENT
        )

    def restore_best(self) -> int:
        """Assigns the best candidate's weights without re-evaluating, and returns its step."""
        candidates = self._state.candidates
        return self._restore(candidates[0]) if candidates else self._state.steps

    def restore_final(self, *, reevaluates: bool = True) -> tuple[int, dict[str, float]]:
        """Re-evaluates the candidates, assigns the best one, and returns its step and metrics."""
        if not reevaluates and self._evaluator.uses_environment:
            return self.restore_best(), {}
        if self._evaluator.name == "latest":
            step = self.restore_best()
            is_free = not self._evaluator.uses_environment
            return step, self._run_evaluator(final=True).metrics if is_free else {}
        results = []
        for candidate in self._state.candidates:
            self._restore(candidate)
            results.append((self._run_evaluator(final=True), candidate))
        result, best = min(results, key=lambda pair: pair[0].score * self._advantage(pair[1]))
        return self._restore(best), result.metrics

    def _advantage(self, candidate: Candidate) -> float:
        is_clone = self._keeps_first and candidate.step == 0
        return _CLONE_ADVANTAGE if is_clone and self._evaluator.name == "distance" else 1.0

    def _run_evaluator(self, *, final: bool) -> EvaluationResult:
        with self._clock.measure("evaluate"):
            result = self._evaluator(final=final)
        self._state.evaluation_steps += result.env_steps
        return result

    def _restore(self, candidate: Candidate) -> int:
        assign_by_name(self._variables, candidate.weights)
        return candidate.step


def _rank(candidate: Candidate) -> tuple[float, int]:
    """Sorts the best first. A tie goes to the policy that has trained longer."""
    return candidate.score, -candidate.step
