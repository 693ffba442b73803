"""The parts of the forecast, on small tasks whose truth is known."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import ArraySpec

import tfgail
from tfgail.core.acting import Acting
from tfgail.core.regression import RandomFeatureRegression
from tfgail.data import probes
from tfgail.evaluation.forecast.arrival import Arrival
from tfgail.evaluation.forecast.contest import hold_contest
from tfgail.evaluation.forecast.dynamics import DynamicsNetwork
from tfgail.evaluation.forecast.learned_simulator import LearnedSimulator
from tfgail.evaluation.forecast.progress import Outcomes, ProgressJudge
from tfgail.evaluation.forecast.replayed import Replayed
from tfgail.evaluation.forecast.states import RecordedStates
from tfgail.evaluation.references import beside_the_recordings, trivial_scores
from tfgail.policies.function_policy import FunctionPolicy


def reaches(*, targets=False):
    """A point goes from around (1, 1) to the origin, with a tremor."""
    random, episodes = np.random.default_rng(0), []
    for _ in range(40):
        states, changes = [random.uniform(0.6, 1.4, 2)], []
        for _ in range(30):
            changes.append(-0.1 * states[-1] + random.normal(0, 0.02, 2))
            states.append(states[-1] + changes[-1])
        episodes.append(
            tfgail.Episode(np.array(states), np.array(states[1:] if targets else changes))
        )
    return tfgail.Demonstrations(episodes)


def test_the_dynamics_network_has_the_gradients_of_the_huber_loss():
    inputs, targets = np.random.default_rng(0).normal(size=(2, 20, 3)).astype(np.float32)
    network = DynamicsNetwork(inputs, targets, steps=20)
    weights = list(map(tf.Variable, network._weights))
    with tf.GradientTape() as tape:
        hidden = tf.nn.relu(tf.nn.relu(inputs @ weights[0] + weights[4]) @ weights[1] + weights[5])
        output = hidden @ weights[2] + inputs @ weights[3] + weights[6]
        loss = 3 * tf.reduce_sum(tf.keras.losses.huber(targets, output, delta=0.1))
    pairs = zip(network.gradients(inputs, targets), tape.gradient(loss, weights), strict=True)
    for found, wanted in pairs:
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_the_regression_fits_a_curve_and_finds_nothing_in_noise():
    random = np.random.default_rng(0)
    inputs, folds = random.normal(size=(600, 2)), np.arange(600) % 3
    curve, noise = np.sin(inputs[:, :1]) * inputs[:, 1:], random.normal(size=(600, 1))
    assert np.square(RandomFeatureRegression(inputs, curve, folds).held_out - curve).mean() < 0.02
    assert np.square(RandomFeatureRegression(inputs, noise, folds).held_out - noise).mean() > 0.9


@pytest.mark.parametrize("targets", [False, True])
def test_the_learned_simulator_tells_reaching_from_stalling_and_from_wandering(targets):
    recorded = reaches(targets=targets)
    assert probes.are_position_targets(recorded) == targets
    states = RecordedStates(recorded)
    judge = ProgressJudge(states)
    simulator = LearnedSimulator(recorded, states, ArraySpec((2,), np.float32))
    assert judge(simulator.replay(20, judge.steps)).fractions()["completed"] > 0.7
    for outcome, change in {
        "completed": lambda x: -0.1 * x,
        "stalled": lambda x: 0.1 * (0.6 - x),
        "left": lambda x: x * [-0.1, 0],
    }.items():
        policy = FunctionPolicy(lambda s, f=change: f(s.observation) + targets * s.observation)
        assert judge(simulator.play(policy, 20, judge.steps, 0)).fractions()[outcome] > 0.9


def test_a_task_without_an_end_is_judged_by_going_on():
    def circle(phases, radius=1):
        return radius * np.stack([np.cos(phases), np.sin(phases)], 1)

    phases = np.arange(500) / 7
    recorded = tfgail.Demonstrations(tfgail.Episode(*[circle(phases + x)] * 2) for x in range(3))
    judge = ProgressJudge(RecordedStates(recorded))
    outcomes = judge([circle(phases + 9), circle(phases.clip(0, 1)), circle(phases, 1.5)])
    assert not judge.has_goal
    assert outcomes.completed.tolist() == [1, 0, 0] and outcomes.left.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("heat", "final", "min_gain", "winner"),
    [
        ([1.0, 1.0, 1.0], None, 0, 0),
        ([0.2, 0.5, 1.0], [0.2, 0, 1.0], 0, 2),
        ([0.2, 0.96, 1.0], [0.2, 1.0, 0], 0, 1),  # A near tie goes to the earlier one.
        ([0.5, 1.0, 0.0], [0.5, 0.5, 0], 0, 0),  # It was lucky in the heat.
        ([0.7, 1.0, 0.0], [0.75, 1.0, 0], 0.3, 0),
    ],
)
def test_a_challenger_must_win_clearly_and_twice(heat, final, min_gain, winner):
    def trial(acting, episodes, seed):
        completed = np.arange(episodes) < (final if seed else heat)[acting.first_noise] * episodes
        return Outcomes(completed * 1.0, completed, ~completed, np.ones(episodes))

    contest = hold_contest(trial, [Acting(1, row) for row in range(3)], 0, min_gain)
    assert contest.winner.first_noise == winner and len(contest.rows) == (3 if final else 1)


def test_waiting_too_much_is_told_from_having_learned_nothing():
    recorded = np.repeat([0, 1, 2], [600, 300, 100])
    learned_a_little = np.repeat([0, 2], [900, 100])
    found = [Replayed([recorded], [x]).waits_too_much for x in (learned_a_little, 0 * recorded)]
    assert not Replayed([recorded[::50]], [learned_a_little[::50]]).waits_too_much
    assert found == [True, False] and not Replayed([recorded], [recorded]).misses_variety


def test_the_references_are_those_worked_out_by_hand():
    def episodes(actions, **fields):
        return tfgail.Demonstrations(
            [tfgail.Episode(np.zeros((len(actions), 1)), actions, **fields)]
        )

    scores = trivial_scores(episodes(np.array([0, 0, 1])), episodes(np.array([0, 1])))
    assert scores == pytest.approx({"trivial_error": 0.5, "trivial_loss": -np.log(0.6 * 0.4) / 2})
    numbers = np.float32([[1], [3]])
    assert trivial_scores(episodes(numbers), episodes(numbers + 1)) == {"trivial_error": 2}
    recorded = episodes(np.zeros(9, int), rewards=np.ones(9), terminated=True)
    played = episodes(np.zeros(4, int), rewards=np.zeros(4), truncated=True)
    wanted = {"horizon": 4, "expert_return_in_time": 4, "unfinished_fraction": 1}
    assert beside_the_recordings(recorded, played, 4) == wanted


def test_balancing_better_than_the_recordings_is_no_stall():
    def swaying(drift):
        steps = np.arange(200)
        return np.stack([drift * steps / 200, np.sin(steps + 9 * drift)], 1)

    drifts = np.linspace(0.9, 1.1, 10)
    recorded = tfgail.Demonstrations(tfgail.Episode(*[swaying(x)] * 2) for x in drifts)
    judge = ProgressJudge(RecordedStates(recorded))
    assert judge.has_goal and judge([swaying(0.5), 0 * swaying(0) + 0.5]).completed.tolist() == [
        1,
        0,
    ]


def test_arriving_means_having_what_the_ends_have_in_common():
    random = np.random.default_rng(0)
    states, targets = random.normal(size=(500, 2)), random.normal(size=40)
    arrival = Arrival(np.stack([targets + random.normal(0, 0.05, 40), targets], 1), states)
    # The miss is far nearer to the mean of the ends, but its object is not on its target.
    hit, miss = np.array([[0.0, 1], [1.0, 1.0]]), np.array([[0.0, 1], [0.3, -0.3]])
    assert arrival(hit) > 0.9 and arrival(miss) < 0.1
