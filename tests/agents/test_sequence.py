import functools
import logging

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.data_converter import AsHalfTransition
from tf_agents.environments.wrappers import PyEnvironmentBaseWrapper
from tf_agents.networks.network import Network
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.specs import BoundedArraySpec

import tfgail
from tests.helpers import DISCRETE, FIRST, LAST, MID, STEP_SPEC, run_job, trajectory

NUMBER = tf.TensorSpec(())
STEP_TYPE = [[LAST, FIRST, MID], [MID, MID, LAST]]


class Outsider(Network):
    """Written to RT-1's protocol: it takes no step type, and keeps its loss in an attribute."""

    def __init__(
        self,
        input_tensor_spec,
        output_tensor_spec,
        policy_info_spec,
        train_step_counter,
        time_sequence_length,
    ):
        super().__init__(input_tensor_spec)
        self.guess, self.root, self.unused = (tf.Variable(0.0) for _ in range(3))
        self._actions = None

    def set_actions(self, actions):
        self._actions = actions

    def get_actor_loss(self):
        return self._loss

    def call(self, observations, network_state, training=False):
        if self._actions is not None:
            self._loss = tf.square(self._actions - self.guess) + tf.sqrt(self.root)
        return tf.fill(tf.shape(observations)[:1], self.guess), network_state


@pytest.mark.parametrize("jit_compile", [None, False, True], ids=["eager", "graph", "xla"])
def test_a_network_written_for_rt1_trains(jit_compile, caplog):
    caplog.set_level(logging.INFO, "tfgail")
    agent = tfgail.SequenceAgent(
        STEP_SPEC, NUMBER, Outsider, tf.keras.optimizers.SGD(0.5), time_sequence_length=3
    )
    assert "3 parameters" in caplog.text and isinstance(agent.policy, ActorPolicy)
    assert isinstance(agent.as_transition, AsHalfTransition)
    train = (
        agent.train
        if jit_compile is None
        else tf.function(agent.train, jit_compile=jit_compile, autograph=False)
    )
    batch = trajectory(np.zeros((2, 3, 2)), [[99.0, 1, 2], [3, 4, 99]], step_type=STEP_TYPE)
    info = train(batch, tf.constant([1.0, 2.0]))
    assert float(info.loss) == pytest.approx((1 + 4 + 2 * (9 + 16)) / 6)
    # One step of this size lands on the weighted mean. The root's slope at 0 is infinite.
    np.testing.assert_allclose(
        [v.numpy() for v in agent.policy.trainable_variables], [17 / 6, 0, 0], 1e-6
    )
    assert int(info.extra.nonfinite_gradients) == int(agent.train_step_counter) == 1
    assert np.isfinite(agent.loss(agent.as_transition(batch)).loss)


class OneRow(Outsider):
    """Acts as RT-1's reference code does: on a batch of one, with rank-1 int32 actions."""

    def __init__(self, input_tensor_spec, **arguments):
        super().__init__(input_tensor_spec, **arguments)
        self._state_spec = {"steps": tf.TensorSpec([1], tf.int32)}
        self.logits = tf.Variable(tf.zeros([4, 2]))

    def call(self, observations, network_state, training=False):
        if self._actions is not None:
            labels, logits = self._actions[..., 0], observations @ self.logits
            self._loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            return self._actions[:, -1], network_state
        logits = tf.reshape(observations, [1, 4]) @ self.logits
        action = tf.argmax(logits, -1, tf.int32)[:, None]
        return action, {"steps": tf.reshape(network_state["steps"][0, 0] + 1, [1, 1])}


def test_a_network_that_acts_on_one_row_gets_through_a_whole_run(tmp_path):
    class Ranked(PyEnvironmentBaseWrapper):
        def action_spec(self):
            return BoundedArraySpec((1,), np.int32, 0, 1)

        def _step(self, action):
            return self._env.step(action[0])

    def agent(time_step_spec, action_spec):
        return tfgail.SequenceAgent(time_step_spec, action_spec, OneRow, learning_rate=0.1)

    flags = {"env_wrappers": [Ranked], "agent": agent, "steps": 300, "final_episodes": 4}
    assert run_job("sequence", tmp_path, env="CartPole-v1", **flags)["return_mean"] > 400


def test_a_chunks_targets_stop_at_the_episodes_end():
    network = functools.partial(tfgail.RoboticsTransformer, chunk_size=2, width=8, layers=1)
    agent = tfgail.SequenceAgent(STEP_SPEC, DISCRETE, network, time_sequence_length=2)
    assert agent.train_sequence_length == 3

    def loss(actions):
        batch = trajectory(np.ones((2, 3, 2)), np.array(actions), step_type=STEP_TYPE)
        return float(agent.loss(batch).loss)

    assert loss([[0, 0, 0], [0, 0, 0]]) == loss([[1, 0, 0], [0, 0, 1]])
    assert loss([[0, 0, 0], [0, 0, 0]]) != loss([[0, 0, 1], [0, 0, 0]])
