"""The discriminator's options, AIRL's reward, and the reward as an environment."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

import tfgail
from tests import helpers
from tests.agents.test_gail import DEMONSTRATIONS, Recorder, frames
from tests.helpers import CONTINUOUS, DISCRETE, LAST, STEP_SPEC, same, values_of
from tfgail import AIRLAgent, Demonstrations, Episode, GAILAgent
from tfgail.agents.rewards.scale import RewardScale
from tfgail.data.builtin import record
from tfgail.networks.mlp import MLP

PLAIN = {"reward": "logit", "absorbing_states": False}


def test_only_the_next_state_tells_a_walk_from_its_reverse():
    path = np.linspace([-1, 0], [1, 0], 6)
    actionless = Demonstrations([Episode(path, None)])
    forward, backward = (
        helpers.trajectory(p[None], np.zeros((1, 6), int)) for p in (path, path[::-1])
    )
    settings = {"gradient_penalty": 0.0, "discriminator_updates": 200, **PLAIN}
    paired = GAILAgent(Recorder(), actionless, discriminator_inputs="state_next_state", **settings)
    paired.train(backward)
    assert (
        np.min(paired.rewards(forward)[0, :5])
        > 0.5
        > -0.5
        > np.max(paired.rewards(backward)[0, :5])
    )
    single = GAILAgent(Recorder(), actionless, discriminator_inputs="state", **settings)
    other_actions = backward._replace(action=backward.action + 1)
    np.testing.assert_allclose(
        single.rewards(forward), single.rewards(other_actions)[:, ::-1], atol=1e-7
    )


def test_a_users_function_and_the_policys_statistics_apply_to_both_sides():
    agent = GAILAgent(
        Recorder(),
        DEMONSTRATIONS,
        observation_fn=lambda x: x[:, :1],
        observation_statistics="policy",
        discriminator_epochs=3,
        discriminator_batch_size=4,
        discriminator_activation="ReLU",
        orthogonal_initialization=False,
        discriminator_interval=2,
        discriminator_optimizer=(optimizer := tf.keras.optimizers.legacy.SGD()),
    )
    experience = frames()
    for _ in range(3):
        agent.train(experience)
    assert int(optimizer.iterations) == 2 * 3 * (8 // 4)
    mean = agent._reward.discriminator.preprocessor.normalizer.mean
    np.testing.assert_allclose(mean, [np.mean(experience.observation[..., 0])], rtol=1e-5)
    moved = experience._replace(observation=experience.observation + np.float32([0, 9]))
    np.testing.assert_array_equal(agent.rewards(moved), agent.rewards(experience))


def test_spectral_normalisation_bounds_each_layer():
    network = MLP(5, (8,), 1, output_gain=1.0, spectral_norm=True)
    network.parameters.assign(tf.random.normal(network.parameters.shape, stddev=3))
    for _ in range(100):
        network.power_iteration()
    np.testing.assert_allclose([np.linalg.norm(k, 2) for k, _ in network.layers()], 1, atol=1e-3)


def test_batch_normalisation_acts_alike_in_and_out_of_training():
    network, x = MLP(3, (4,), 2, output_gain=1.0, batch_norm=True), tf.random.normal([50, 3], 5, 3)
    train = tf.function(lambda: network(x, training=True))
    for _ in range(1200):
        trained = train()
    np.testing.assert_allclose(network(x), trained, atol=1e-3)


def test_extra_leading_axes_are_separate_streams_and_the_scale_freezes():
    agent = GAILAgent(
        Recorder(),
        DEMONSTRATIONS,
        normalize_rewards=True,
        normalization_updates=1,
        discriminator_learning_rate=0.0,
        spectral_normalization=True,
        absorbing_states=False,
    )
    each = frames(0), frames(1)
    both = tf.nest.map_structure(lambda *x: tf.stack(x, 2), *each)  # [environments, time, agents]
    agent.train(both)
    np.testing.assert_allclose(
        agent.generator.given.reward[..., 1], agent.rewards(each[1]), rtol=1e-3
    )
    scale = float(agent._reward_scale._returns.scale)
    agent.train(both)
    assert float(agent._reward_scale._returns.scale) == scale != 1


def test_dict_observations_with_an_image():
    spec = {"camera": BoundedTensorSpec([16, 16, 1], tf.uint8, 0, 255), "joint": tf.TensorSpec([1])}
    random = np.random.default_rng(0)

    def stripes(across):
        lines = random.integers(256, size=(32, 16, 1, 1), dtype=np.uint8).repeat(16, 2)
        return {
            "camera": lines if across else lines.swapaxes(1, 2),
            "joint": np.zeros((32, 1), np.float32),
        }

    def experience(across):
        return helpers.trajectory(np.zeros((1, 32)), np.zeros((1, 32), int))._replace(
            observation={key: tf.constant(value[None]) for key, value in stripes(across).items()}
        )

    demonstrations = Demonstrations([Episode(stripes(True), np.zeros(32, int)) for _ in range(60)])
    agent = GAILAgent(
        Recorder(step_spec=ts.time_step_spec(spec)),
        demonstrations,
        discriminator_updates=2,
        gradient_penalty=0.01,
        **PLAIN,
    )
    for _ in range(80):
        agent.train(experience(False))
    assert (
        np.mean(agent.rewards(experience(True)) > 0)
        > 0.9
        > 0.1
        > np.mean(agent.rewards(experience(False)) > 0)
    )


def test_a_users_network_learns_and_saturation_is_reported_once(caplog):
    network = CriticNetwork((STEP_SPEC.observation, DISCRETE), joint_fc_layer_params=(16,))
    agent = GAILAgent(
        Recorder(), DEMONSTRATIONS, discriminator_network=network, discriminator_updates=30, **PLAIN
    )
    far, start = frames()._replace(observation=frames().observation + 20), values_of(network)
    for _ in range(100):
        info = agent.train(far)
    assert not same(start, values_of(network)) and float(info.extra.policy_accuracy) == 1
    assert caplog.text.count("right on both sides") == 1


def test_airls_logit_is_the_exported_reward_shaped_less_the_log_probability(tmp_path):
    generator = tfgail.A2CAgent(STEP_SPEC, CONTINUOUS, discount_factor=0.5)
    agent = AIRLAgent(
        generator, helpers.random_demonstrations(continuous=True), absorbing_states=False
    )
    shaped = agent._reward.discriminator
    for variable in shaped.trainable_variables:
        variable.assign(tf.random.normal(variable.shape, stddev=0.3))
    steps = helpers.random_rollout(generator, 1, 3, step_type=[[1, 1, LAST]], discount=[[1, 0, 1]])
    agent.export_reward(tmp_path)
    model = tf.saved_model.load(str(tmp_path))
    reward = model.signatures["serving_default"](
        observation=steps.observation[0], action=steps.action[0]
    )["reward"]
    potential = shaped.potential([shaped.preprocessor(steps.observation)], []).numpy()
    expected = (
        reward - potential + [0.5 * potential[1], 0, 0] - steps.policy_info["log_probability"][0]
    )
    np.testing.assert_allclose(agent.rewards(steps)[0, :2], expected[:2], atol=1e-4)


def test_airl_refuses_a_generator_without_probabilities():
    with pytest.raises(ValueError, match="probability of an action"):
        AIRLAgent(tfgail.DQNAgent(STEP_SPEC, DISCRETE), DEMONSTRATIONS)


@pytest.mark.parametrize("num_envs", [None, 2])
def test_the_wrapper_pays_the_learned_reward(num_envs):
    agent = GAILAgent(
        Recorder(BoundedTensorSpec((), tf.int64, 0, 1)), record("Door-v0", lambda _: 0, 2), **PLAIN
    )
    env = tfgail.LearnedRewardWrapper(
        tfgail.load_environment("Door-v0", num_envs=num_envs, seed=0), agent
    )
    leave = np.ones(num_envs or (), np.int64)
    start, end, again = env.reset(), env.step(leave), env.step(leave)
    expected = agent.rewards(
        helpers.trajectory(start.observation.reshape(-1, 1, 2), leave.reshape(-1, 1))
    )
    np.testing.assert_allclose(np.ravel(end.reward), expected[:, 0], rtol=1e-4)
    assert end.reward.shape == start.reward.shape and not again.reward.any()


def test_the_scale_of_replayed_rewards_carries_no_return_between_samples():
    rewards = np.random.default_rng(0).normal(5, 2, (4, 500, 2)).astype(np.float32)
    scale = RewardScale(0.8, None, sampled=True)
    for batch in map(tf.constant, rewards):
        scale.update(batch, tf.ones_like(batch, tf.int32), tf.ones_like(batch))
    # A discounted sum of independent rewards has their variance over 1 - 0.8 ** 2.
    assert float(scale(tf.constant(1.0))) == pytest.approx(0.6 / rewards.std(), rel=1e-3)
