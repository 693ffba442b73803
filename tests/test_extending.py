"""A head, an encoder and an agent that are defined outside the package train, resume and export."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.networks.sequential import Sequential
from tf_agents.policies.actor_policy import ActorPolicy

import tfgail
from tests import cue_task, helpers


@gin.configurable(module="outside")
class MedianHead(tfgail.Head):
    """Learns the median action, with an offset of its own."""

    def __init__(self, spec):
        super().__init__(spec)
        self.size = self.codec.width
        self.offset = tf.Variable([0.5])

    def mode(self, output):
        return self.codec.from_units(output + self.offset)

    def loss(self, output, action):
        return tf.reduce_sum(tf.abs(output + self.offset - self.codec.to_units(action)), -1)


@gin.configurable(module="outside")
class SineEncoder(tfgail.Encoder):
    def __init__(self, spec, size=8):
        super().__init__(spec)
        self.size, self.layer = size, tf.keras.layers.Dense(size, activation=tf.sin)

    def __call__(self, features, training=False):
        return self.layer(features.vector)


@gin.configurable(module="outside")
class RegressionAgent(TFAgent):
    """A linear policy, which owes tfgail nothing but its `traits`."""

    def __init__(self, time_step_spec, action_spec):
        network = Sequential([tf.keras.layers.Dense(1)], time_step_spec.observation)
        policy, counter = (
            ActorPolicy(time_step_spec, action_spec, network),
            tf.Variable(0, dtype=tf.int64),
        )
        super().__init__(
            time_step_spec, action_spec, policy, policy, None, train_step_counter=counter
        )
        self._network, self._optimizer = network, tf.keras.optimizers.Adam(0.02)
        self.traits = tfgail.Traits(
            data="offline",
            validation_metrics=lambda loss_info: {"worst": loss_info.extra},
            validation_score="worst",
            counters={"regressions": counter},
        )

    def _loss(self, experience, weights=None, training=False):
        errors = tf.square(self._network(experience.observation)[0] - experience.action)
        return LossInfo(tf.reduce_mean(errors), tf.reduce_max(errors))

    def _train(self, experience, weights):
        with tf.GradientTape() as tape:
            loss_info = self._loss(experience)
        self._optimizer.minimize(loss_info.loss, self._network.trainable_weights, tape)
        self.train_step_counter.assign_add(1)
        return loss_info


@pytest.mark.parametrize(
    "bindings",
    [
        ["tfgail.BCAgent.head = @MedianHead", "tfgail.BCAgent.encoder = @SineEncoder"],
        ["tfgail.train.agent = @RegressionAgent"],
    ],
    ids=["head and encoder", "agent"],
)
def test_an_extension_trains_resumes_and_exports(tmp_path, bindings):
    demonstrations = cue_task.demonstrations("continuous")
    flags = {"demos": helpers.save_npz(tmp_path / "d.npz", demonstrations), "export_latest": True}
    for name, steps in (("whole", 400), ("resumed", 200), ("resumed", 400)):
        summary = helpers.run_job("bc", tmp_path / name, *bindings, steps=steps, **flags)
    episode = demonstrations.episodes[0]
    whole, resumed = (
        helpers.served(tmp_path / name, episode.observations[:-1]) for name in ("whole", "resumed")
    )
    np.testing.assert_allclose(whole, episode.actions, atol=0.1)
    np.testing.assert_allclose(resumed, whole, atol=1e-5)
    if "Regression" in bindings[0]:
        assert summary["regressions"] == 400 and summary["held_out_worst"] < 0.01


def test_an_encoder_trains_in_the_actor_the_critic_and_the_discriminator():
    made = []

    def encoder(spec):
        made.append(SineEncoder(spec))
        return made[-1]

    generator = tfgail.A2CAgent(helpers.STEP_SPEC, helpers.DISCRETE, encoder=encoder)
    demonstrations = helpers.random_demonstrations()
    agent = tfgail.GAILAgent(generator, demonstrations, discriminator_encoder=encoder)
    before = list(map(helpers.values_of, made))
    agent.train(helpers.random_rollout(agent))
    after = list(map(helpers.values_of, made))
    assert len(made) == 3 and not any(map(helpers.same, before, after))
