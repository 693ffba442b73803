"""Periodic evaluation, early stopping, and the choice of the policy to export."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tfgail.core.errors import notice
from tfgail.core.run_state import Candidate, RunState
from tfgail.evaluation.evaluators import EvaluationResult, Evaluator
from tfgail.evaluation.measurement import Measurement
from tfgail.export.saved_model import check_finite
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.storage.names import Weights, assign_by_name, values_of

NUM_CANDIDATES = 3
_MAX_PENDING = 3
# These distances are in units of the expert's standard deviation.
_SETTLED_DISTANCE, _MIN_IMPROVEMENT = 0.2, 0.02
# The distance is noisy, so a fine-tuned policy must come below this fraction of its clone's.
_CLONE_ADVANTAGE = 0.8
_KEPT_START = (
    "So the run exports the policy that it started from. If the task ends on success, check that "
    "its reward pays more for succeeding than for stopping just short."
)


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
        keeps_first: Whether the policy of step 0 stays a candidate, however it ranks. Where the
            evaluator reports success, no policy that succeeds less often is chosen over it.
        successes: Plays further episodes with the current weights, on the same seeds at each call.
            They decide whether the best candidate succeeds as often as the policy of step 0.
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
        successes: Callable[[], Measurement] | None = None,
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
        self._successes = successes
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
            candidate.score, candidate.success = 0.0, None
            if self._evaluator.name != "latest":
                result = self._evaluate_weights(candidate.weights)
                candidate.score, candidate.success = result.score, result.metrics.get("success")
        state.candidates = self._ranked(state.candidates)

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
        added = Candidate(step, score, weights, result.metrics.get("success"))
        ranked = self._ranked([added, *state.candidates])
        first = [x for x in ranked[NUM_CANDIDATES:] if self._keeps_first and x.step == 0]
        state.candidates = ranked[:NUM_CANDIDATES] + first
        state.history.append({"step": step, **result.metrics})
        state.history.sort(key=lambda entry: entry["step"])
        self._report(result.metrics)
        best_step = max(state.candidates[0].step, state.changed_at)
        since_best = sum(entry["step"] > best_step for entry in state.history)
        out_of_patience = self._patience is not None and since_best >= self._patience
        state.stopped_early = state.may_stop_early and (out_of_patience or self._has_settled())

    def _first(self, candidates: list[Candidate]) -> Candidate | None:
        return next((x for x in candidates if self._keeps_first and x.step == 0), None)

    def _ranked(self, candidates: list[Candidate], *, ties_by_step: bool = True) -> list[Candidate]:
        """Sorts the best first. By default a tie goes to the policy that has trained longer."""
        first = self._first(candidates)
        floor = first.success or 0.0 if first else 0.0
        return sorted(
            candidates, key=lambda x: ((x.success or 0.0) < floor, x.score, -x.step * ties_by_step)
        )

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
        if self._evaluator.name == "latest":
            step = self.restore_best()
            is_free = not self._evaluator.uses_environment
            return step, self._run_evaluator(final=True).metrics if is_free else {}
        candidates, metrics = self._state.candidates, dict[int, dict[str, float]]()
        if not candidates:
            return self._state.steps, {}
        if reevaluates or not self._evaluator.uses_environment:
            scored = []
            for candidate in candidates:
                self._restore(candidate)
                result = self._run_evaluator(final=True)
                score, metrics[candidate.step] = result.score, result.metrics
                score, success = score * self._advantage(candidate), result.metrics.get("success")
                scored.append(dataclasses.replace(candidate, score=score, success=success))
            # A tie goes to the candidate that ranked higher before.
            candidates = self._ranked(scored, ties_by_step=False)
        best = self._no_worse_than_first(candidates)
        return self._restore(best), metrics.get(best.step, {})

    def _no_worse_than_first(self, ranked: list[Candidate]) -> Candidate:
        """Returns the best candidate, or the first if paired episodes show it to succeed more."""
        first, best = self._first(ranked), ranked[0]
        known = [*ranked, *self._state.candidates]
        if first is None or all(x.success is None for x in known):
            return best
        if best is first:
            if any(x.score < first.score for x in ranked):
                notice(f"Every policy with a higher return succeeded less often. {_KEPT_START}")
            return first
        if self._successes is None:
            return best
        before, after = (self._successes_of(x, self._successes) for x in (first, best))
        gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
        # Where some successes are lost, the gains must outweigh them by a standard error.
        if not lost or gained - lost >= math.sqrt(gained + lost):
            return best
        notice(
            f"The best trained policy succeeded in {after.sum()} of {len(after)} episodes, and "
            f"the one that it started from in {before.sum()}. {_KEPT_START}"
        )
        return first

    def _successes_of(self, candidate: Candidate, play: Callable[[], Measurement]) -> np.ndarray:
        self._restore(candidate)
        with self._clock.measure("evaluate"):
            episodes, successes = play()
        self._state.evaluation_steps += episodes.num_steps
        return np.array(successes or [False] * len(episodes))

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
