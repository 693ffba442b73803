"""TF-Agents' own agents, as GAIL's generator, against returns that are worked out by hand."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork

from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, FIRST, LAST, MID, STEP_SPEC
from tfgail import GAILAgent
from tfgail.agents.episode_ends import call_with_true_ends

GAMMA, LAMBDA = 0.9, 0.7


@pytest.fixture(autouse=True)
def _eagerly():
    """Compiling would take far longer than these few updates."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def frozen():
    return tf.keras.optimizers.legacy.SGD(0.0)


def adversarial(generator, continuous=False):
    """Its discriminator gives rewards far from 0, and they never change."""
    shown = helpers.random_demonstrations(continuous=continuous)
    return GAILAgent(generator, shown, absorbing_states=False, discriminator_learning_rate=0.0)


@pytest.mark.parametrize(("use_gae", "in_train"), [(True, True), (False, True), (True, False)])
def test_ppo_bootstraps_at_a_time_limit_and_not_at_a_termination(use_gae, in_train):
    value_net = ValueNetwork(STEP_SPEC.observation, fc_layer_params=(4,))
    ppo = agents.PPOAgent(
        *(STEP_SPEC, DISCRETE, frozen()),
        actor_net=ActorDistributionNetwork(STEP_SPEC.observation, DISCRETE, fc_layer_params=()),
        value_net=value_net,
        **{"discount_factor": GAMMA, "lambda_value": LAMBDA, "num_epochs": 1},
        **{"use_gae": use_gae, "use_td_lambda_return": use_gae},
        **{"normalize_rewards": False, "normalize_observations": False},
        compute_value_and_advantage_in_train=in_train,
    )
    value_net.variables[-2].assign(np.full((4, 1), 3.0))
    agent, step_type = adversarial(ppo), [[MID, MID, LAST, FIRST, MID, MID]] * 2
    discount = np.array([[1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 1, 1]])
    rollout = helpers.random_rollout(ppo, 2, 6, step_type=step_type, discount=discount)
    rewards, values = agent.rewards(rollout).numpy(), value_net(rollout.observation)[0].numpy()

    def target(row, time):
        """The lambda-return, which with a lambda of 1 is the plain one."""
        later = values[row, time + 1]
        if time + 1 not in (2, 5):  # The episode and the rollout both go on.
            mix = LAMBDA if use_gae else 1
            later = (1 - mix) * later + mix * target(row, time + 1)
        return rewards[row, time] + GAMMA * discount[row, time] * later

    steps = [0, 1, 3, 4]
    wanted = np.array([[target(row, time) for time in steps] for row in range(2)])
    if in_train:
        seen, get_loss = [], ppo.get_loss
        vars(ppo)["get_loss"] = lambda *x, **y: (seen.append(x[3]), get_loss(*x, **y))[1]
        agent.train(rollout)
        returns = seen[0].numpy()
    else:
        info = agent.preprocess_sequence(rollout).policy_info
        returns, advantages = info["return"].numpy(), info["advantage"].numpy()
        np.testing.assert_allclose(advantages[:, steps], wanted - values[:, steps], atol=1e-4)
    np.testing.assert_allclose(returns[:, steps], wanted, atol=1e-4)
    assert "compute_return_and_advantage" not in vars(ppo)


def test_an_n_step_return_ends_with_its_episode():
    network = QNetwork(STEP_SPEC.observation, DISCRETE, fc_layer_params=(4,))
    dqn = agents.DqnAgent(STEP_SPEC, DISCRETE, network, frozen(), n_step_update=3, gamma=GAMMA)
    agent, ends_at = adversarial(dqn), [3, 1, 2, 2]
    agent.initialize()
    step_type = [[MID] * 4, [MID, LAST, FIRST, MID], *[[MID, MID, LAST, FIRST]] * 2]
    discount = np.ones((4, 4))
    discount[3, 1] = 0
    seen = 30 * np.random.default_rng(0).normal(size=(4, 4, 2))
    windows = helpers.trajectory(seen, np.ones((4, 4), int), step_type=step_type, discount=discount)
    rewards, q = agent.rewards(windows).numpy(), network(windows.observation)[0].numpy()
    wanted = [
        sum(GAMMA**i * rewards[row, i] for i in range(n))
        + GAMMA**n * discount[row, n - 1] * q[row, n].max()
        - q[row, 0, 1]
        for row, n in enumerate(ends_at)
    ]
    np.testing.assert_allclose(agent.train(windows).extra.generator.td_error, wanted, atol=1e-4)


@pytest.mark.parametrize("kind", [agents.DdpgAgent, agents.Td3Agent, agents.SacAgent])
def test_no_critic_learns_from_the_pair_that_spans_two_episodes(kind):
    specs, is_sac = (STEP_SPEC.observation, CONTINUOUS), kind is agents.SacAgent
    actor = (ActorDistributionNetwork if is_sac else ActorNetwork)(*specs, fc_layer_params=(4,))
    critic = CriticNetwork(specs, joint_fc_layer_params=(4,))
    optimizers = ("actor_optimizer", "critic_optimizer", *["alpha_optimizer"] * is_sac)
    generator = kind(
        *(STEP_SPEC, CONTINUOUS),
        **{"actor_network": actor, "critic_network": critic, "gamma": 0.0},
        **{name: frozen() for name in optimizers},
        td_errors_loss_fn=tf.math.squared_difference,
    )
    agent, random = adversarial(generator, continuous=True), np.random.default_rng(0)
    step_type = [[MID, MID], [LAST, FIRST], [MID, LAST]]
    action = np.float32(random.uniform(0, 1, (3, 2, 2)))
    pairs = helpers.trajectory(random.normal(size=(3, 2, 2)), action, step_type=step_type)
    critics = [x for name, x in vars(generator).items() if name.startswith("_critic_network")]
    inputs, rewards = (pairs.observation[:, 0], pairs.action[:, 0]), agent.rewards(pairs)[:, 0]
    errors = sum(np.square(rewards - each(inputs)[0]) for each in critics)
    wanted = errors[[0, 2]].mean() * (0.5 if is_sac else 1)
    found = agent.train(pairs).extra.generator.critic_loss
    assert float(found) == pytest.approx(wanted, rel=1e-4)
    if kind is agents.DdpgAgent:  # Its batch then has no fixed size.
        traced = tf.function(
            lambda x: call_with_true_ends(generator, generator.loss, x, None), autograph=False
        ).get_concrete_function(pairs)
        rewarded = pairs._replace(reward=agent.rewards(pairs))
        assert float(traced(rewarded).extra.critic_loss) == pytest.approx(wanted, rel=1e-4)
