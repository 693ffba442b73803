import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf

from tfgail import Demonstrations, Episode
from tfgail.core.run_state import RunState
from tfgail.evaluation.distance import StateDistance
from tfgail.evaluation.evaluators import EvaluationResult, default_num_episodes
from tfgail.evaluation.measurement import Measurement
from tfgail.evaluation.selection import PolicySelector
from tfgail.runtime.clock import Clock


def walk(shift=0.0, steps=1000, seed=0, **fields):
    states = np.random.default_rng(seed).normal(shift, 2, (steps, 1))
    return Demonstrations([Episode(states, np.zeros(steps, int), **fields)])


def test_the_distance_is_in_the_experts_standard_deviations_and_counts_early_ends():
    distance = StateDistance(walk(), tf.TensorSpec([1]), horizon=1000)
    deviation = walk().episodes[0].observations.std()
    assert distance(walk()) == 0
    assert distance(walk(shift=1)) == pytest.approx(1 / deviation, rel=1e-3)
    early = distance(walk(steps=750, terminated=True)) - distance(walk(steps=750))
    assert early == pytest.approx(0.5)
    assert distance(walk(seed=1, rewards=np.ones(1000))) == distance(walk(seed=1))


def test_the_distance_sees_only_what_the_discriminator_does():
    def beside_a_clock(start):
        states = np.stack([np.sin(np.arange(100)), start + np.arange(100)], 1)
        return Demonstrations([Episode(states, np.zeros(100, int))])

    arguments = beside_a_clock(0), tf.TensorSpec([2]), 100
    assert StateDistance(*arguments)(beside_a_clock(500)) > 1
    assert StateDistance(*arguments, lambda x: x[:, :1])(beside_a_clock(500)) < 1e-6


def test_a_crash_is_farther_than_a_landing_that_takes_as_long():
    def ending_at(place):
        states = np.append(np.linspace(10, 0, 100), place)[:, None]
        return Demonstrations([Episode(states, np.zeros(100, int), terminated=True)])

    distance = StateDistance(ending_at(0), tf.TensorSpec([1]), horizon=1000)
    assert distance(ending_at(0)) == 0
    assert distance(ending_at(-3)) == pytest.approx(3 / np.linspace(10, 0, 100).std(), rel=1e-3)


def test_an_episode_that_drags_on_counts_no_more_than_another():
    def with_stray(steps):
        return Demonstrations(
            [*walk().episodes * 3, Episode(np.full((steps, 1), 9.0), np.zeros(steps, int))]
        )

    distance = StateDistance(walk(), tf.TensorSpec([1]), horizon=1000)
    assert distance(with_stray(10)) == distance(with_stray(1000)) > 0.5


@pytest.mark.parametrize(
    ("steps", "size", "episodes"), [(1000, 2, 8), (400, 2, 20), (50, 2, 32), (50, 10**6, 8)]
)
def test_short_episodes_are_evaluated_in_greater_numbers_if_they_fit(steps, size, episodes):
    task = types.SimpleNamespace(demonstrations=walk(steps=steps), size=size, horizon=steps)
    assert default_num_episodes(task) == episodes


def select(scores, final_scores=None, patience=None, settle_steps=None):
    """Evaluates policies whose one weight is their step, until told to stop."""
    weight, state = tf.Variable(0), RunState()

    def evaluator(*, final=False):
        score = (final_scores if final else scores)[int(weight)]
        return EvaluationResult(score, {"distance": score}, 10)

    evaluator.name = "score"
    selector = PolicySelector(
        {"weight": weight},
        evaluator,
        state,
        interval=1,
        patience=patience,
        settle_steps=settle_steps,
        report=print,
        clock=Clock(),
    )
    selector.evaluate()
    while state.steps < len(scores) - 1 and not state.stopped_early:
        state.steps = int(weight.assign_add(1))
        selector(None)
    return selector, weight, dataclasses.replace(state)


def test_the_start_wins_when_training_only_hurts():
    selector, weight, _ = select([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
    assert selector.restore_final()[0] == int(weight) == 0


def test_a_lucky_candidate_loses_the_final_evaluation():
    selector, weight, state = select([5, 1, 2, 3, 4], [0, 9, 2, 3, 0])
    assert selector.restore_best() == int(weight) == 1
    assert selector.restore_final()[0] == int(weight) == 2
    assert state.evaluation_steps == 50


def test_patience_stops_a_run():
    _, _, state = select([3, 2, 4, 1, 4, 4, 0], patience=2)
    assert (state.steps, state.stopped_early) == (5, True)


@pytest.mark.parametrize(
    ("distances", "stop"),
    [
        ([0.1, 0.1, 0.3, 0.1, 0.1, 0.1], 3),
        ([3.0, 0.19, 0.15, 0.11, 0.1, 0.1, 0.0], 5),
        ([3.0, 3.0, 3.0, 3.0, 3.0, 3.0], None),
    ],
)
def test_a_distance_that_is_small_and_has_settled_stops_a_run(distances, stop):
    _, _, state = select(distances, settle_steps=2)
    assert (state.steps if state.stopped_early else None) == stop


def test_a_candidate_that_the_async_evaluator_never_returns_is_evaluated_with_its_own_weights():
    weight, state, submitted, evaluated = tf.Variable(0), RunState(), [], []

    def evaluator(*, final=False):
        evaluated.append(int(weight))
        return EvaluationResult(abs(int(weight) - 3), {})

    evaluator.name = "score"
    async_evaluator = types.SimpleNamespace(
        submit=lambda step, weights: submitted.append(step) or True,
        poll=lambda: [(1, EvaluationResult(0.5, {}))] * (state.steps == 2),
        mark_unavailable=lambda: submitted.append("unavailable"),
    )
    settings = {"interval": 1, "patience": None, "report": print, "clock": Clock()}
    selector = PolicySelector(
        {"weight": weight}, evaluator, state, async_evaluator=async_evaluator, **settings
    )
    selector.evaluate()
    for _ in range(5):
        state.steps = int(weight.assign_add(1))
        selector(None)
    selector.evaluate()
    assert (
        submitted == [1, 2, 3, 4, 5, "unavailable"]
        and evaluated == [0, 5, 4, 3, 2]
        and int(weight) == 5
    )
    assert [entry["step"] for entry in state.history] == list(range(6))
    assert [(c.step, int(c.weights["weight"])) for c in state.candidates] == [
        (3, 3),
        (1, 1),
        (4, 4),
    ]


@pytest.mark.parametrize(("distance", "exported"), [(0.85, 0), (0.75, 1)])
def test_a_fine_tuned_policy_must_be_clearly_nearer_than_its_clone(distance, exported):
    weight, state = tf.Variable(0), RunState()

    def evaluator(*, final=False):
        return EvaluationResult(distance if weight else 1.0, {})

    evaluator.name = "distance"
    settings = {"interval": 1, "patience": None, "report": print, "clock": Clock()}
    selector = PolicySelector({"weight": weight}, evaluator, state, keeps_first=True, **settings)
    selector.evaluate()
    state.steps = int(weight.assign(1))
    selector.evaluate()
    assert selector.restore_final()[0] == int(weight) == exported


def chosen_step(start, trained, periodic=(1.0, 1.0)):
    """The trained policy has the higher return. Each has its successes on the paired episodes."""
    weight, state = tf.Variable(0), RunState()

    def evaluator(*, final=False):
        return EvaluationResult(-float(weight), {"success": periodic[int(weight)]})

    def successes():
        return Measurement(walk(steps=5), list(map(bool, (start, trained)[int(weight)])))

    evaluator.name, evaluator.uses_environment = "return", True
    selector = PolicySelector(
        *({"weight": weight}, evaluator, state),
        **{"interval": 1, "patience": None, "report": print, "clock": Clock()},
        keeps_first=True,
        successes=successes,
    )
    selector.evaluate()
    state.steps = int(weight.assign_add(1))
    selector.evaluate()
    return selector.restore_best(), selector.restore_final()[0]


def test_a_policy_that_succeeds_less_than_its_start_is_not_chosen():
    assert chosen_step([1] * 9, [1] * 9) == (1, 1)
    assert chosen_step([1] * 9, [1] * 9, periodic=(1.0, 0.9)) == (0, 0)
    assert chosen_step([1] * 9, [1] * 8 + [0]) == (1, 0)
    assert chosen_step([1, 1, 0, 0, 0], [0, 0, 1, 1, 1]) == (1, 0)  # The gain may be luck.
    assert chosen_step([1, 0, 0, 0, 0], [0, 1, 1, 1, 1]) == (1, 1)
