"""Periodic evaluation, early stopping, and the choice of the policy to export."""

from collections.abc import Callable, Sequence

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tfgail.core.clock import Clock
from tfgail.policies.export import check_finite
from tfgail.training.judges import Judge, Judgement
from tfgail.training.state import Candidate, RunState

_FINALISTS = 3


class Selection:
    """A hook that judges the policy every `interval` steps and keeps the best few.

    Args:
        variables: The policy's.
        judge: Scores the policy as it stands.
        state: Holds the candidates and the history.
        interval: Steps between evaluations.
        patience: Evaluations without a new best after which the run stops, or None.
        report: Is given each evaluation's figures.
        clock: Times the evaluations.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        judge: Judge,
        state: RunState,
        *,
        interval: int,
        patience: int | None,
        report: Callable[[dict[str, float]], None],
        clock: Clock,
    ) -> None:
        self._variables = variables
        self._judge = judge
        self._state = state
        self._interval = interval
        self._patience = patience
        self._report = report
        self._clock = clock

    def __call__(self, loss_info: LossInfo) -> None:
        if self._state.steps // self._interval > self._state.history[-1]["step"] // self._interval:
            self.evaluate()

    def evaluate(self) -> None:
        """Makes the policy a candidate, unless this step has been judged already."""
        state = self._state
        if state.history and state.history[-1]["step"] == state.steps:
            return
        check_finite(self._variables)
        judgement = self._judged(final=False)
        newest = Candidate(state.steps, judgement.score, [v.numpy() for v in self._variables])
        # The sort is stable, so that a tie goes to the policy that has trained longer.
        state.candidates = sorted([newest, *state.candidates], key=lambda c: c.score)[:_FINALISTS]
        state.history.append({"step": state.steps, **judgement.figures})
        self._report(judgement.figures)
        since_best = sum(entry["step"] > state.candidates[0].step for entry in state.history)
        state.stopped_early = self._patience is not None and since_best >= self._patience

    def adopt_leader(self) -> int:
        """Gives the policy the best weights so far, at once, and returns their step."""
        return (
            self._adopt(self._state.candidates[0]) if self._state.candidates else self._state.steps
        )

    def adopt_winner(self) -> tuple[int, dict[str, float]]:
        """Judges the finalists afresh, and gives the policy the winner's weights."""
        if self._judge.name == "latest":
            return self.adopt_leader(), {}
        results = []
        for candidate in self._state.candidates:
            self._adopt(candidate)
            results.append((self._judged(final=True), candidate))
        judgement, winner = min(results, key=lambda result: result[0].score)
        return self._adopt(winner), judgement.figures

    def _judged(self, *, final: bool) -> Judgement:
        with self._clock.measure("evaluate"):
            judgement = self._judge(final=final)
        self._state.evaluation_steps += judgement.env_steps
        return judgement

    def _adopt(self, candidate: Candidate) -> int:
        for variable, value in zip(self._variables, candidate.weights, strict=True):
            variable.assign(value)
        return candidate.step
