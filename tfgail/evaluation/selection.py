"""Periodic evaluation, and the choice of the policy to export."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tfgail.core.errors import notice
from tfgail.core.run_state import Candidate, RunState
from tfgail.evaluation.evaluators import EvaluationResult, Evaluator
from tfgail.evaluation.measurement import Measurement
from tfgail.evaluation.stopping import StoppingRule
from tfgail.export.saved_model import check_finite
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.storage.names import Weights, assign_by_name, values_of

NUM_CANDIDATES = 3
_MAX_PENDING = 3
# A finalist drops out once a paired t-test is this sure that it is no better than the leader.
_CONFIDENCE = 0.95
_MAX_ROUNDS = 12
# The distance is noisy, so a trained policy must come below this fraction of its clone's.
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
        max_steps: The length up to which the run goes on if the distance is still falling.
        final_share: The fraction of the training's steps up to which a close final goes on. If it
            is not 0, the policy of step 0 also plays in the final, however it ranks.
        keeps_first: Whether the policy of step 0 stays a candidate, however it ranks. Where the
            evaluator reports success, no policy that succeeds less often is chosen over it.
        first_is_trained: Whether that policy is a clone, which another must clearly beat.
        successes: Plays further episodes with the current weights, on the same seeds at each call.
            They decide whether the best candidate succeeds as often as the policy of step 0.
        report: Is called with each evaluation's metrics.
        clock: Records the time that evaluations take.
        async_evaluator: Takes over the periodic evaluations. Any candidate for which it returns no
            result is evaluated in this process.

    Attributes:
        interval: The steps between evaluations, which a budget of time may change.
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
        max_steps: int = 0,
        final_share: float = 0.0,
        keeps_first: bool = False,
        first_is_trained: bool = False,
        successes: Callable[[], Measurement] | None = None,
        report: Callable[[dict[str, float]], None],
        clock: Clock,
        async_evaluator: AsyncEvaluator | None = None,
    ) -> None:
        self._variables = variables
        self._evaluator = evaluator
        self._state = state
        self.interval = interval
        self._stopping = StoppingRule(state, patience, settle_steps)
        self._max_steps, self._final_share = max_steps, final_share
        self._keeps_first, self._first_is_trained = keeps_first, first_is_trained
        self._successes = successes
        self._report = report
        self._clock = clock
        self._async_evaluator = async_evaluator
        self._pending: dict[int, Weights] = {}
        self._latest_step = state.history[-1]["step"] if state.history else -1

    @property
    def extended_to(self) -> int:
        """The step of the next evaluation if the run is still improving and may go on, or 0."""
        if not (self._max_steps and self._stopping.is_improving()):
            return 0
        return min((self._latest_step // self.interval + 1) * self.interval, self._max_steps)

    def __call__(self, loss_info: LossInfo) -> None:
        self._poll()
        if self._state.steps // self.interval > self._latest_step // self.interval:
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
            self._record(self._latest_step, weights, self._run_evaluator())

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
            return self._run_evaluator()
        finally:
            with uninterrupted():
                assign_by_name(self._variables, current)

    def _record(self, step: int, weights: Weights, result: EvaluationResult) -> None:
        state = self._state
        score = 0.0 if self._evaluator.name == "latest" else result.score
        added = Candidate(step, score, weights, result.metrics.get("success"))
        ranked = self._ranked([added, *state.candidates])
        stays = self._keeps_first or self._final_share
        first = [x for x in ranked[NUM_CANDIDATES:] if stays and x.step == 0]
        state.candidates = ranked[:NUM_CANDIDATES] + first
        state.history.append({"step": step, **result.metrics})
        state.history.sort(key=lambda entry: entry["step"])
        self._report(result.metrics)
        state.stopped_early = state.may_stop_early and self._stopping.should_stop()

    def _first(self, candidates: list[Candidate]) -> Candidate | None:
        return next((x for x in candidates if self._keeps_first and x.step == 0), None)

    def _ranked(self, candidates: list[Candidate], *, ties_by_step: bool = True) -> list[Candidate]:
        """Sorts the best first. By default a tie goes to the policy that has trained longer."""
        first = self._first(candidates)
        floor = first.success or 0.0 if first else 0.0
        return sorted(
            candidates, key=lambda x: ((x.success or 0.0) < floor, x.score, -x.step * ties_by_step)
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
            return step, self._run_evaluator(final=1).metrics if is_free else {}
        candidates, metrics = self._state.candidates, dict[int, dict[str, float]]()
        if not candidates:
            return self._state.steps, {}
        if reevaluates or not self._evaluator.uses_environment:
            candidates, metrics = self._hold_final(candidates)
        best = self._no_worse_than_first(candidates)
        return self._restore(best), metrics.get(best.step, {})

    def _hold_final(
        self, finalists: list[Candidate]
    ) -> tuple[list[Candidate], dict[int, dict[str, float]]]:
        """Plays rounds on shared starts until one finalist is clearly best, or the steps are spent.

        Returns:
            The finalists that lasted, best first, and each one's mean metrics by its step.
        """
        state = self._state
        # A final that cannot go on may have one episode each, so the periodic score counts too.
        is_short = self._evaluator.name == "distance" and not self._final_share
        scores = {x.step: [x.score * self._advantage(x)] * is_short for x in finalists}
        results: dict[int, list[dict[str, float]]] = {x.step: [] for x in finalists}
        limit = state.evaluation_steps + self._final_share * state.steps
        for number in itertools.count(1):
            for x in finalists:
                self._restore(x)
                result = self._run_evaluator(final=number)
                scores[x.step].append(result.score * self._advantage(x))
                results[x.step].append(result.metrics)
            metrics = {step: _means(rounds) for step, rounds in results.items()}
            scored = [
                dataclasses.replace(
                    x, score=float(np.mean(scores[x.step])), success=metrics[x.step].get("success")
                )
                for x in finalists
            ]
            # A tie goes to the candidate that ranked higher before.
            leader, *others = self._ranked(scored, ties_by_step=False)
            rivals = [x.step for x in others if _may_beat(scores[x.step], scores[leader.step])]
            finalists = [leader, *(x for x in others if x.step in rivals or self._first([x]))]
            is_spent = state.evaluation_steps >= limit or number >= _MAX_ROUNDS
            if len(finalists) == 1 or (
                number >= self._evaluator.rounds and (is_spent or not rivals)
            ):
                break
        return finalists, metrics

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
            played = play()
        self._state.evaluation_steps += played.episodes.num_steps
        return np.array(played.successes or [False] * len(played.episodes))

    def _advantage(self, candidate: Candidate) -> float:
        is_clone = self._first_is_trained and candidate.step == 0
        return _CLONE_ADVANTAGE if is_clone and self._evaluator.name == "distance" else 1.0

    def _run_evaluator(self, *, final: int = 0) -> EvaluationResult:
        with self._clock.measure("evaluate"):
            result = self._evaluator(final=final)
        self._state.evaluation_steps += result.env_steps
        return result

    def _restore(self, candidate: Candidate) -> int:
        assign_by_name(self._variables, candidate.weights)
        return candidate.step


def _may_beat(scores: Sequence[float], leaders: Sequence[float]) -> bool:
    """Returns whether the scores' lag behind the leader's, in the same rounds, may be chance."""
    from scipy import stats  # It is slow to import.

    lags = np.subtract(scores, leaders)
    return len(lags) < 2 or lags.mean() < stats.t.ppf(_CONFIDENCE, len(lags) - 1) * stats.sem(lags)


def _means(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    """A task may report its flag of success only where it is set, so a missing metric is 0."""
    names = dict.fromkeys(itertools.chain(*rounds))
    return {name: float(np.mean([x.get(name, 0.0) for x in rounds])) for name in names}
