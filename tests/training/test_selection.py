import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf

from tfgail import Demonstrations, Episode
from tfgail.core.clock import Clock
from tfgail.training.distance import StateDistance
from tfgail.training.judges import Judgement
from tfgail.training.selection import Selection
from tfgail.training.state import RunState


def walk(shift=0.0, steps=1000, seed=0, **fields):
    states = np.random.default_rng(seed).normal(shift, 2, (steps, 1))
    return Demonstrations([Episode(states, np.zeros(steps, int), **fields)])


def test_the_distance_is_in_expert_deviations_and_counts_early_ends():
    distance = StateDistance(walk(), tf.TensorSpec([1]), horizon=1000)
    deviation = walk().episodes[0].observations.std()
    assert distance(walk()) == 0
    assert distance(walk(shift=1)) == pytest.approx(1 / deviation, rel=1e-3)
    assert distance(walk(steps=750, terminated=True)) - distance(walk(steps=750)) == pytest.approx(
        0.5
    )
    assert distance(walk(seed=1, rewards=np.ones(1000))) == distance(walk(seed=1))


def select(scores, final_scores=None, patience=None):
    """Evaluates policies whose one weight is their step, until told to stop."""
    weight, state = tf.Variable(0), RunState()

    def judge(*, final=False):
        return Judgement(
            (final_scores if final else scores)[int(weight)], {"return": int(weight)}, 10
        )

    judge.name = "score"
    selection = Selection(
        [weight], judge, state, interval=1, patience=patience, report=print, clock=Clock()
    )
    selection.evaluate()
    while state.steps < len(scores) - 1 and not state.stopped_early:
        state.steps = int(weight.assign_add(1))
        selection(None)
    return selection, weight, dataclasses.replace(state)


def test_the_start_wins_when_training_only_hurts():
    selection, weight, _ = select([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
    assert selection.adopt_winner()[0] == int(weight) == 0


def test_a_lucky_leader_loses_the_final():
    selection, weight, state = select([5, 1, 2, 3, 4], [0, 9, 2, 3, 0])
    assert selection.adopt_leader() == int(weight) == 1
    assert selection.adopt_winner()[0] == int(weight) == 2
    assert state.evaluation_steps == 50


def test_patience_stops_a_run():
    _, _, state = select([3, 2, 4, 1, 4, 4, 0], patience=2)
    assert (state.steps, state.stopped_early) == (5, True)


def test_what_a_helper_leaves_unanswered_is_judged_with_its_own_weights():
    weight, state, asked, judged = tf.Variable(0), RunState(), [], []

    def judge(*, final=False):
        judged.append(int(weight))
        return Judgement(abs(int(weight) - 3), {})

    judge.name = "score"
    helper = types.SimpleNamespace(
        ask=lambda step, weights: asked.append(step) or True,
        answers=lambda: [(1, Judgement(0.5, {}))] * (state.steps == 2),
        give_up=lambda: asked.append("given up"),
    )
    settings = {"interval": 1, "patience": None, "report": print, "clock": Clock()}
    selection = Selection([weight], judge, state, helper=helper, **settings)
    selection.evaluate()
    for _ in range(5):
        state.steps = int(weight.assign_add(1))
        selection(None)
    selection.evaluate()
    assert asked == [1, 2, 3, 4, 5, "given up"] and judged == [0, 5, 4, 3, 2] and int(weight) == 5
    assert [entry["step"] for entry in state.history] == list(range(6))
    assert [(c.step, int(c.weights[0])) for c in state.candidates] == [(3, 3), (1, 1), (4, 4)]
