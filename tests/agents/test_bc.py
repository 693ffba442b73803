import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    CONTINUOUS,
    DISCRETE,
    LAST,
    MID,
    STEP_SPEC,
    random_demonstrations,
    trajectory,
)
from tfgail import BCAgent, Demonstrations, Episode
from tfgail.policies.py_policies import as_py_policy


def rule(spec, observations):
    x = (observations - [100, 0]) / [5, 0.01]  # Scales that need standardising
    if spec is DISCRETE:
        return (x > 0).sum(-1)
    return np.stack([x[:, 0], 2 + x[:, 0] * x[:, 1] / 2], -1).clip(spec.minimum, spec.maximum)


@pytest.mark.parametrize(("spec", "tolerance"), [(DISCRETE, 0.06), (CONTINUOUS, 0.08)])
def test_it_learns_a_rule_from_the_dataset_alone(spec, tolerance):
    seen, unseen = np.random.default_rng(0).normal([100, 0], [5, 0.01], (2, 1000, 2))
    agent = BCAgent(STEP_SPEC, spec, learning_rate=3e-3)
    agent.initialize()
    for batch in Demonstrations([Episode(seen, rule(spec, seen))]).as_dataset(64, 2).take(600):
        agent.train(batch)
    found = agent.policy.action(ts.restart(unseen.astype(np.float32), 1000)).action
    assert np.abs(found - rule(spec, unseen)).mean() < tolerance
    assert int(agent.train_step_counter) == 600


def test_the_loss_is_the_weighted_likelihood_of_real_steps():
    agent = BCAgent(STEP_SPEC, DISCRETE, actor_layers=())
    agent.trainable_variables[0].assign([0] * 6 + list(np.log([0.5, 0.3, 0.2])))
    batch = trajectory(np.zeros((2, 2, 2)), [[0, 1], [2, 1]], step_type=[[MID, MID], [MID, LAST]])
    info = agent.loss(batch, weights=tf.constant([1.0, 2.0]))
    assert float(info.loss) == pytest.approx(-(np.log(0.5) + np.log(0.3) + 2 * np.log(0.2)) / 4)
    assert float(info.extra.action_error) == pytest.approx(3 / 4)


@pytest.mark.parametrize(
    "make",
    [tf.keras.optimizers.Adam, tf.keras.optimizers.legacy.SGD, tf.compat.v1.train.AdamOptimizer],
)
def test_every_kind_of_optimiser_works(make):
    agent = BCAgent(STEP_SPEC, DISCRETE, optimizer=make(0.01))
    batch = trajectory(np.arange(4).reshape(1, 2, 2), [[1, 1]])
    losses = [float(agent.train(batch).loss) for _ in range(5)]
    assert losses[-1] < losses[0]


def cloned(spec, observations, actions, steps, **settings):
    demonstrations = Demonstrations(map(Episode, observations, actions))
    agent = BCAgent(ts.time_step_spec(spec[0]), spec[1], demonstrations=demonstrations, **settings)
    for batch in demonstrations.as_dataset(32, agent.train_sequence_length, seed=0).take(steps):
        agent.train(batch)
    return agent.policy


def test_a_mixture_picks_the_commoner_of_two_ways_and_not_their_mean():
    ways = np.where(np.arange(300) % 3, 0.8, -0.8)[:, None]
    spec = STEP_SPEC.observation, BoundedTensorSpec([1], tf.float32, -1, 1)
    policy = cloned(spec, [np.zeros((300, 2))], [ways], 300, mixture_components=2)
    step = ts.restart(np.zeros((1, 2), np.float32), 1)
    assert policy.action(step).action.numpy().item() == pytest.approx(0.8, abs=0.05)
    assert as_py_policy(policy, 0).action(step).action.item() == pytest.approx(0.8, abs=0.05)


def test_it_reads_a_picture_and_a_word_together():
    random = np.random.default_rng(0)
    side, swap = random.integers(2, size=(2, 200))
    image = random.integers(60, size=(200, 16, 16, 3), dtype=np.uint8)
    image[np.arange(200), random.integers(16, size=200), 2 + 11 * side] = 255
    seen = {"image": image, "says": np.array(["Go there!", "go away"], object)[swap]}
    spec = {"image": tf.TensorSpec([16, 16, 3], tf.uint8), "says": tf.TensorSpec((), tf.string)}
    policy = cloned((spec, DISCRETE), [seen], [side + swap], 200, learning_rate=3e-3)
    assert np.mean(policy.action(ts.restart(seen, 200)).action == side + swap) > 0.95


def test_with_memory_it_repeats_a_cue():
    cues = np.arange(8) % 2
    seen = np.zeros((8, 4, 2), np.float32)
    seen[:, 0, 0] = 2 * cues - 1
    spec, actions = (STEP_SPEC.observation, DISCRETE), cues[:, None].repeat(4, 1)
    policy = cloned(spec, seen, actions, 150, memory_size=8, sequence_length=4)
    state = policy.get_initial_state(8)
    for time in range(4):
        step = ts.restart(seen[:, time], 8)._replace(step_type=np.full(8, min(time, 1), np.int32))
        action, state, _ = policy.action(tf.nest.map_structure(tf.constant, step), state)
        np.testing.assert_array_equal(action, cues)


def test_the_weight_prior_gives_the_gradient_of_the_bc_start_and_the_same_loss():
    shown = random_demonstrations(continuous=True)
    batch = next(iter(shown.as_dataset(16, seed=0)))
    agents = []
    for weight_prior in (True, False):
        tf.keras.utils.set_random_seed(0)
        agents.append(
            BCAgent(
                STEP_SPEC,
                CONTINUOUS,
                demonstrations=shown,
                weight_prior=weight_prior,
                optimizer=tf.keras.optimizers.SGD(1.0),
                gradient_clipping=None,
            )
        )
    weights = [agent._actor.projection.parameters for agent in agents]
    before = weights[0].numpy()
    losses = [float(agent.train(batch).loss) for agent in agents]
    with_prior, plain = (before - x.numpy() for x in weights)
    # The mean's gradient goes as 1 / variance, and the prior's variance is 0.25.
    wanted = plain * (0.5 / 0.3) ** 2 + before / 0.25 / shown.num_steps
    np.testing.assert_allclose(with_prior, wanted, atol=1e-5)
    assert losses[0] == pytest.approx(losses[1])


def test_noise_and_augmentation_change_the_training_loss_alone():
    random = np.random.default_rng(0)
    seen = {"image": random.integers(256, size=(8, 8, 8, 3), dtype=np.uint8)}
    seen["state"] = np.float32(random.normal(size=(8, 2)))
    spec = {"image": tf.TensorSpec([8, 8, 3], tf.uint8), "state": STEP_SPEC.observation}
    shown = Demonstrations([Episode(seen, random.integers(3, size=8))])
    batch = next(iter(shown.as_dataset(8, seed=0)))
    for settings in ({}, {"state_noise": 1.0}, {"augmentation": 0.3}):
        agent = BCAgent(ts.time_step_spec(spec), DISCRETE, demonstrations=shown, **settings)
        plain, again, trained = (float(agent.loss(batch, training=x).loss) for x in (0, 0, 1))
        assert plain == again and (trained != plain) == bool(settings)
