import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC
from tfgail.networks.actor import Actor
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.policies.players import GraphPlayer, NumpyPlayer

every_action = pytest.mark.parametrize(
    "spec", [DISCRETE, CONTINUOUS, BoundedTensorSpec([2], tf.int32, [-1, 0], [0, 3])]
)


def players(spec, *, greedy):
    """Both kinds, made before the weights and statistics change."""
    actor = Actor(STEP_SPEC.observation, spec, (8, 8), initial_std=0.5)
    policy = ActorPolicy(STEP_SPEC, spec, actor, greedy=greedy)
    twin = NumpyPlayer(policy, 0)
    actor.body.parameters.assign(tf.random.normal(actor.body.parameters.shape, stddev=0.4))
    actor.encoder.update(np.float32([[0, 1], [0.1, 5]]))
    twin.refresh()
    return twin, GraphPlayer(policy)


@every_action
def test_the_numpy_twin_takes_the_same_greedy_actions(spec):
    twin, graph = players(spec, greedy=True)
    step = ts.restart(np.random.default_rng(0).normal(0, 3, (200, 2)).astype(np.float32), 200)
    assert twin.act(step).dtype == graph.act(step).dtype
    assert len(np.unique(graph.act(step), axis=0)) > 1
    np.testing.assert_allclose(twin.act(step), graph.act(step), atol=1e-5)


@every_action
def test_the_numpy_twin_samples_the_same_distribution(spec):
    twin, graph = players(spec, greedy=False)
    step = ts.restart(np.full((40_000, 2), 0.1, np.float32), 40_000)
    ours, theirs = twin.act(step), graph.act(step)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.03)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), atol=0.03)
    frames = step.observation[:, None], theirs[:, None]
    np.testing.assert_allclose(
        twin.info(*frames)["log_probability"], graph.info(*frames)["log_probability"], atol=1e-5
    )
