"""An agent is built again from its actor's stored description, without its data or settings."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

import tfgail
from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC, random_demonstrations
from tfgail.networks.actor_config import ActorConfig
from tfgail.policies.acting_policy import acting_policy
from tfgail.storage import names

SMALL_TRANSFORMER = functools.partial(tfgail.RoboticsTransformer, width=8, layers=1, hidden=8)
CASES = {
    "bc": (tfgail.BCAgent, {"actor_layers": (5,), "memory_size": 3}),
    "flow": (tfgail.FlowAgent, {"chunk_size": 4, "history": 3, "width": 8, "blocks": 1}),
    "sequence": (tfgail.SequenceAgent, {"actor_network": SMALL_TRANSFORMER}),
    "ppo": (tfgail.PPOAgent, {"actor_layers": (5,)}),
    "dqn": (tfgail.DQNAgent, {"q_layers": (5,), "dueling": False}),
    "sac": (tfgail.SACAgent, {"actor_layers": (5,)}),
    "ddpg": (tfgail.DDPGAgent, {"actor_layers": (5,), "batch_normalization": True}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_description_and_the_weights_are_the_whole_policy(name):
    (make, settings), is_continuous = CASES[name], name != "dqn"
    specs = STEP_SPEC, CONTINUOUS if is_continuous else DISCRETE
    first = make(*specs, demonstrations=random_demonstrations(continuous=is_continuous), **settings)
    stored = json.dumps(acting_policy(first.policy).actor.config.to_json())
    second = make(*specs, actor_config=ActorConfig.from_json(json.loads(stored)))
    assert second.train_sequence_length == first.train_sequence_length
    names.assign_by_name(
        names.named_variables(second), names.values_of(names.named_variables(first))
    )
    step = ts.restart(tf.random.stateless_normal([20, 2], [0, 1]), 20)
    found, wanted = (x.policy.action(step, x.policy.get_initial_state(20)) for x in (second, first))
    np.testing.assert_array_equal(found.action, wanted.action)
