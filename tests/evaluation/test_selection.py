import types

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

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
    assert early == pytest.approx(0.5, abs=1e-3)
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
    assert distance(ending_at(0)) < 1e-6
    assert distance(ending_at(-3)) == pytest.approx(3 / np.linspace(10, 0, 100).std(), rel=1e-3)
    # This one crashes in a state that the expert passes through.
    assert distance(ending_at(3)) == pytest.approx(distance(ending_at(-3)))


def trips(routes, *, terminated=True):
    ends = {"terminated": terminated, "truncated": not terminated}
    return [Episode(np.array(x), np.zeros(len(x) - 1, int), **ends) for x in routes]


def distance_from(routes, horizon):
    spec = BoundedTensorSpec([], tf.int64, 0, 499)
    distance = StateDistance(Demonstrations(trips(routes)), spec, horizon)
    return lambda episodes: distance(Demonstrations(episodes))


def test_other_discrete_states_are_far_however_many_there_are():
    distance = distance_from([[0, 1, 2, 3, 4]] * 4, horizon=10)
    assert distance(trips([[0, 11, 12, 13, 4]])) > 0.5 > 1e-6 > distance(trips([[0, 1, 2, 3, 4]]))


def test_the_expert_is_near_on_new_starts_and_an_episode_that_never_finishes_is_far():
    routes = np.arange(500).reshape(100, 5)
    distance = distance_from(routes[:5], horizon=5)
    finishing = distance(trips(routes))
    stuck = trips([[*route[:3], *route[[2, 2, 2]]] for route in routes[:5]], terminated=False)
    assert finishing < 0.15 and distance(stuck) > 0.8
    # One failure in 301 shows, although the recordings are five.
    many = trips(routes) * 3
    assert distance([*many, stuck[0]]) > distance([*many, many[0]]) + 0.002


def test_an_episode_that_drags_on_counts_no_more_than_another():
    def with_stray(steps):
        return Demonstrations(
            [*walk().episodes * 3, Episode(np.full((steps, 1), 9.0), np.zeros(steps, int))]
        )

    distance = StateDistance(walk(), tf.TensorSpec([1]), horizon=1000)
    assert distance(with_stray(10)) == distance(with_stray(1000)) > 0.5


@pytest.mark.parametrize(
    ("steps", "size", "episodes"),
    [(1000, 2, 8), (400, 2, 20), (200, 2, 32), (50, 2, 75), (10, 2, 256), (50, 10**6, 8)],
)
def test_short_episodes_are_evaluated_in_greater_numbers_if_they_fit(steps, size, episodes):
    task = types.SimpleNamespace(demonstrations=walk(steps=steps), size=size, horizon=steps)
    assert default_num_episodes(task, interval=15_000) == episodes


def select(scores, final_scores=None, name="score", **settings):
    """Evaluates policies whose one weight is their step. Final scores may differ by round."""
    weight, state = tf.Variable(0), RunState()

    def evaluator(*, final=0):
        rounds = np.atleast_1d((final_scores if final else scores)[int(weight)])
        score = rounds[(final - 1) % len(rounds)]
        return EvaluationResult(score, {"distance": score}, 10)

    evaluator.name, evaluator.rounds = name, 3
    settings = {"interval": 1, "patience": None, "report": print, "clock": Clock()} | settings
    selector = PolicySelector({"weight": weight}, evaluator, state, **settings)
    selector.evaluate()
    while state.steps < len(scores) - 1 and not state.stopped_early:
        state.steps = int(weight.assign_add(1))
        selector(None)
    return selector, weight, state


def test_the_start_wins_when_training_only_hurts():
    selector, weight, _ = select([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
    assert selector.restore_final()[0] == int(weight) == 0


def test_a_start_that_was_unlucky_still_plays_in_the_final():
    selector, _, _ = select([5, 1, 2, 3, 4], [1, 2, 2, 2, 2], final_share=0.2)
    assert selector.restore_final()[0] == 0


@pytest.mark.parametrize(("share", "winner"), [(0, 2), (0.2, 1)])
def test_a_final_that_cannot_go_on_also_counts_the_periodic_distance(share, winner):
    selector, _, _ = select([4, 1.8, 0.1], [4, 0.1, 0.2], "distance", final_share=share)
    assert selector.restore_final()[0] == winner


def test_a_lucky_candidate_loses_the_final_evaluation():
    selector, weight, state = select([5, 1, 2, 3, 4], [0, 9, 2, 3, 0])
    assert selector.restore_best() == int(weight) == 1 and state.evaluation_steps == 50
    assert selector.restore_final()[0] == int(weight) == 2


@pytest.mark.parametrize(
    ("rival", "share", "rounds", "winner"),
    [
        ([2.0, 2.1], 1000, 2, 0),
        ([1.2, 0.9, 1.0, 0.5, 0.5, 0.5, 0.5], 0, 3, 0),
        ([1.2, 0.9, 1.0, 0.5, 0.5, 0.5, 0.5], 80, 4, 1),
        ([1.2, 0.9, 1.0, 0.5, 0.5, 0.5, 0.5], 1000, 7, 1),
    ],
)
def test_a_final_lasts_while_it_is_close_and_has_steps_left(rival, share, rounds, winner):
    selector, _, state = select([1, 1], [1.0, rival], final_share=share)
    assert (selector.restore_final()[0], state.evaluation_steps) == (winner, 20 + 20 * rounds)


@pytest.mark.parametrize(
    ("distances", "max_steps", "extended_to"),
    [
        ([2.0, 1.0, 0.8, 0.9, 0.6], 9, 5),
        ([2.0, 1.0, 0.05, 0.02, 0.3], 9, 5),
        ([2.0, 1.0, 0.19, 0.3, 0.14], 9, 0),
        ([3.0, 3.1, 3.0, 2.95, 3.0], 9, 0),
        ([2.0, 1.0, 0.8, 0.9, 0.6], 4, 4),
        ([2.0, 1.0, 0.8, 0.9, 0.6], 0, 0),
    ],
)
def test_a_run_that_is_still_improving_goes_on(distances, max_steps, extended_to):
    selector, _, _ = select(distances, settle_steps=100, max_steps=max_steps)
    assert selector.extended_to == extended_to


def test_patience_stops_a_run():
    _, _, state = select([3, 2, 4, 1, 4, 4, 0], patience=2)
    assert (state.steps, state.stopped_early) == (5, True)


@pytest.mark.parametrize(
    ("distances", "stop"),
    [
        ([0.1, 0.1, 0.3, 0.1, 0.1, 0.1], 3),
        ([3.0, 0.15, 0.14, 0.11, 0.1, 0.1, 0.0], 5),
        ([0.3, 0.02, 0.02, 0.009, 0.009, 0.009, 0.009], 5),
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


@pytest.mark.parametrize(
    ("distance", "cloned", "exported"), [(0.85, True, 0), (0.75, True, 1), (0.85, False, 1)]
)
def test_a_trained_policy_must_be_clearly_nearer_than_its_clone(distance, cloned, exported):
    weight, state = tf.Variable(0), RunState()

    def evaluator(*, final=False):
        return EvaluationResult(distance if weight else 1.0, {})

    evaluator.name, evaluator.rounds = "distance", 1
    settings = {"interval": 1, "patience": None, "report": print, "clock": Clock()}
    selector = PolicySelector(
        {"weight": weight}, evaluator, state, first_is_trained=cloned, **settings
    )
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

    evaluator.name, evaluator.uses_environment, evaluator.rounds = "return", True, 3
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
