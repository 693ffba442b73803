import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.trajectories.trajectory import to_transition

from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, FIRST, LAST, MID, STEP_SPEC
from tfgail import BCAgent, GAILAgent, PPOAgent, load_environment
from tfgail.data.builtin import record

DEMONSTRATIONS = helpers.random_demonstrations()


class Recorder(TFAgent):
    """A generator that only keeps what it is given."""

    def __init__(self, action_spec=DISCRETE, step_spec=STEP_SPEC):
        policy = RandomTFPolicy(step_spec, action_spec)
        super().__init__(step_spec, action_spec, policy, policy, None)

    def _train(self, experience, weights):
        self.given = experience
        return LossInfo(tf.constant(7.0), "own")


def frames(action=0, **fields):
    observations = np.random.default_rng(2).normal(size=(2, 4, 2)) + 1
    return helpers.trajectory(observations, np.full((2, 4), action), **fields)


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (None, "needs a generator"),
        (PPOAgent, "must be a TFAgent instance"),
        (BCAgent(STEP_SPEC, DISCRETE), "ignores the rewards"),
    ],
)
def test_an_unusable_generator_is_explained(generator, message):
    with pytest.raises(ValueError, match=message):
        GAILAgent(generator, demonstrations=DEMONSTRATIONS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs demonstrations"),
        ({"demonstrations": "demos.npz"}, "load_demonstrations"),
        ({"demonstrations": helpers.random_demonstrations(continuous=True)}, r"\(2,\).*\(\)"),
        ({"demonstrations": DEMONSTRATIONS, "reward": "D"}, "logit"),
    ],
)
def test_other_mistakes_are_explained(settings, message):
    with pytest.raises(ValueError, match=message):
        GAILAgent(Recorder(), **settings)


def test_experience_is_scored_before_the_discriminator_learns():
    agent, experience = GAILAgent(Recorder(), DEMONSTRATIONS), frames(reward=np.full((2, 4), 55))
    before = agent.rewards(experience)
    info = agent.train(experience)
    np.testing.assert_array_equal(agent.generator.given.reward, before)
    assert not np.array_equal(agent.rewards(experience), before)
    assert (float(info.extra.generator_loss), info.extra.generator) == (7, "own")
    assert float(info.loss) == float(info.extra.total_loss)
    assert float(info.loss) == pytest.approx(7 + float(info.extra.discriminator_loss))


def test_the_discriminator_learns_to_favour_the_expert():
    agent = GAILAgent(
        Recorder(),
        DEMONSTRATIONS,
        reward="logit",
        discriminator_updates=100,
        absorbing_states=False,
    )
    far = frames()._replace(observation=frames().observation + 4)
    agent.train(far)
    info = agent.train(far)
    assert min(info.extra.expert_accuracy, info.extra.policy_accuracy) > 0.9
    on_expert = agent.rewards(next(iter(DEMONSTRATIONS.as_dataset(60))))
    assert np.mean(on_expert) > 0 > np.max(agent.rewards(far))


def test_the_penalty_flattens_the_discriminator():
    def spread(weight):
        agent = GAILAgent(
            Recorder(),
            DEMONSTRATIONS,
            reward="logit",
            discriminator_updates=300,
            gradient_penalty=weight,
        )
        agent.train(frames())
        return np.ptp(agent.rewards(next(iter(DEMONSTRATIONS.as_dataset(60)))))

    assert spread(10.0) < spread(0.0) / 2


def test_actions_are_judged_as_the_environment_would_clip_them():
    agent = GAILAgent(Recorder(CONTINUOUS), helpers.random_demonstrations(continuous=True))
    beyond, on, inside = (
        agent.rewards(helpers.trajectory(np.zeros((1, 1, 2)), [[action]])).numpy()
        for action in ([-5.0, 9.0], [-1.0, 4.0], [0.0, 1.0])
    )
    assert beyond == on != inside


def test_absorbing_states_measure_rewards_from_the_log_ratio_of_termination_rates():
    """The expert terminates once in 20 steps, and the policy once in 6; a time limit is none."""
    experience = frames(step_type=[[MID, LAST, FIRST, MID]] * 2, discount=[[0, 1, 1, 1], [1] * 4])
    demonstrations = helpers.random_demonstrations(terminated=True)
    rewards = []
    for absorbing in (True, False):
        tf.keras.utils.set_random_seed(0)
        settings = {"gradient_penalty": 0.0, "discriminator_learning_rate": 0.01}
        agent = GAILAgent(Recorder(), demonstrations, absorbing_states=absorbing, **settings)
        for _ in range(80):
            agent.train(experience)
        rewards.append(agent.rewards(experience).numpy())
    absorbed = np.log(1 + 6 / 20)
    np.testing.assert_allclose(
        rewards[1] - rewards[0], [[absorbed, 0, absorbed, absorbed]] * 2, atol=1e-4
    )


def test_rewards_are_divided_by_the_deviation_of_the_discounted_return():
    experience = frames(step_type=[[MID, LAST, FIRST, MID], [FIRST, MID, MID, MID]])
    settings = {
        "discriminator_learning_rate": 0.0,
        "discount_factor": 0.5,
        "absorbing_states": False,
    }
    agent = GAILAgent(Recorder(), DEMONSTRATIONS, normalize_rewards=True, **settings)
    raw, seen, running = agent.rewards(experience).numpy(), [], [0, 0]
    for _ in range(2):
        agent.train(experience)
        for (row, time), kind in np.ndenumerate(experience.step_type):
            running[row] = raw[row, time] + (0 if kind == FIRST else 0.5 * running[row])
            seen += [running[row]] * int(kind != LAST)
        np.testing.assert_allclose(agent.generator.given.reward, raw / np.std(seen), rtol=1e-4)


def test_transitions_are_relabelled_like_trajectories():
    agent, experience = GAILAgent(Recorder(), DEMONSTRATIONS), frames()
    expected = agent.rewards(experience)[:, :-1]
    agent.train(to_transition(experience))
    np.testing.assert_allclose(agent.generator.given.next_time_step.reward, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("reward", "absorbing", "follows"),
    [
        ("-log(1-D)", True, True),
        ("-log(1-D)", False, False),
        ("log(D)", True, True),
        ("log(D)", False, False),
    ],
)
def test_absorbing_states_undo_the_bias_of_the_rewards_sign(reward, absorbing, follows):
    """A positive reward tempts the policy to stay when the expert leaves, and vice versa."""
    action = int(reward == "-log(1-D)")
    demonstrations = record("Door-v0", lambda _: action, 30)
    env = load_environment("Door-v0", num_envs=8, seed=0)
    generator = PPOAgent(env.time_step_spec(), env.action_spec(), learning_rate=1e-3)
    agent = GAILAgent(generator, demonstrations, reward=reward, absorbing_states=absorbing)
    helpers.train_rounds(agent, env, 12, 64)
    episodes = helpers.greedy_episodes(agent, "Door-v0").episodes
    agreement = np.mean(np.concatenate([e.actions for e in episodes]) == action)
    assert (agreement > 0.9) if follows else (agreement < 0.5)
