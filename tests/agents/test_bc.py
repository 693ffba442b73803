import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

from tests.helpers import CONTINUOUS, DISCRETE, LAST, MID, STEP_SPEC, trajectory
from tfgail import BCAgent, Demonstrations, Episode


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
