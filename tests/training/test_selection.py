import dataclasses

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
