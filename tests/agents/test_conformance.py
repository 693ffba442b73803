"""What every agent must do. Each is compiled once, and put back to its start between checks."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents import agents as stock
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.utils import nest_utils

import tfgail
from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, FIRST, LAST, MID, STEP_SPEC, same, values_of

pytestmark = pytest.mark.usefixtures("plain_graphs")

STEPS = tensor_spec.from_spec(STEP_SPEC)
SEEN, SMALL = STEPS.observation, {"fc_layer_params": (4,)}
EVEN = BoundedTensorSpec([2], tf.float32, -1, 1)


def adam():
    return tf.keras.optimizers.legacy.Adam(0.01)


def gail(generator, wrapper=tfgail.GAILAgent, **settings):
    continuous = generator.action_spec.dtype.is_floating
    return wrapper(generator, helpers.random_demonstrations(continuous=continuous), **settings)


def wrapped(kind, spec, *arguments, **settings):
    counter = tf.Variable(0, dtype=tf.int64)
    return gail(kind(STEPS, spec, *arguments, **settings, train_step_counter=counter))


def critic():
    return CriticNetwork((SEEN, EVEN), joint_fc_layer_params=(4,))


def compiled_sequence_agent():
    network = functools.partial(tfgail.RoboticsTransformer, width=8, layers=1, dropout=0.1, bins=8)
    agent = tfgail.SequenceAgent(STEPS, CONTINUOUS, network, time_sequence_length=4)
    agent.train = tf.function(agent.train, autograph=False, jit_compile=True)
    return agent


QUICK = {"discount_factor": 0.5, "value_learning_rate": 0.01}
QUICK_REPLAY = {"discount_factor": 0.5, "target_update_tau": 0.5, "critic_learning_rate": 0.01}
LEARNERS = {
    "ppo": lambda: tfgail.PPOAgent(STEPS, CONTINUOUS, **QUICK),
    "a2c": lambda: tfgail.A2CAgent(STEPS, DISCRETE, **QUICK),
    "reinforce": lambda: tfgail.ReinforceAgent(STEPS, DISCRETE, **QUICK),
    "dqn": lambda: tfgail.DQNAgent(
        STEPS, DISCRETE, n_step=3, discount_factor=0.5, target_update_tau=0.5, learning_rate=0.01
    ),
    "td3": lambda: tfgail.DDPGAgent(
        STEPS, CONTINUOUS, twin_critics=True, policy_delay=2, target_noise=0.2, **QUICK_REPLAY
    ),
    "sac": lambda: tfgail.SACAgent(
        STEPS, CONTINUOUS, initial_temperature=1e-6, temperature_learning_rate=0, **QUICK_REPLAY
    ),
}
OURS = LEARNERS | {
    "bc": lambda: tfgail.BCAgent(STEPS, CONTINUOUS),
    "recurrent bc": lambda: tfgail.BCAgent(
        STEPS, CONTINUOUS, mixture_components=2, memory_size=3, sequence_length=4
    ),
    "sequence": compiled_sequence_agent,
    "gail": lambda: gail(tfgail.DQNAgent(STEPS, DISCRETE, n_step=3)),
    "airl": lambda: gail(tfgail.A2CAgent(STEPS, CONTINUOUS), tfgail.AIRLAgent),
}
STOCK = {
    "stock ppo": lambda: wrapped(
        stock.PPOClipAgent,
        DISCRETE,
        adam(),
        ActorDistributionNetwork(SEEN, DISCRETE, **SMALL),
        ValueNetwork(SEEN, **SMALL),
        num_epochs=1,
    ),
    "stock reinforce": lambda: wrapped(
        stock.ReinforceAgent, DISCRETE, ActorDistributionNetwork(SEEN, DISCRETE, **SMALL), adam()
    ),
    "stock dqn": lambda: wrapped(
        stock.DqnAgent, DISCRETE, QNetwork(SEEN, DISCRETE, **SMALL), adam()
    ),
    "stock ddpg": lambda: wrapped(
        stock.DdpgAgent, EVEN, ActorNetwork(SEEN, EVEN, **SMALL), critic(), adam(), adam()
    ),
    "stock td3": lambda: wrapped(
        stock.Td3Agent,
        EVEN,
        ActorNetwork(SEEN, EVEN, **SMALL),
        critic(),
        adam(),
        adam(),
        target_policy_noise=0.0,
    ),
    "stock sac": lambda: wrapped(
        stock.SacAgent,
        EVEN,
        critic(),
        ActorDistributionNetwork(SEEN, EVEN, **SMALL),
        adam(),
        adam(),
        adam(),
    ),
}
EVERY = OURS | STOCK
WRAPPERS = ["gail", "airl", *STOCK]


class Subject:
    def __init__(self, name):
        self._stock = name in STOCK
        self.agent = EVERY[name]()
        self.agent.initialize()
        self.frames = self.agent.train_sequence_length or 4
        self.experience = self.make(
            [[MID, MID, MID, LAST], [MID, LAST, FIRST, MID], [LAST, FIRST, MID, MID], [MID] * 4]
        )
        # The stock DDPG cannot broadcast weights over an action's elements.
        self._weigh = (lambda _: None) if name == "stock ddpg" else self._as_frames
        self.agent.train(self.experience, self._weigh([1] * 4))
        self.variables = variables_in(self.agent)
        self.start = [variable.numpy() for variable in self.variables]

    def _as_frames(self, weights):
        """Ours get [B, T] throughout, so that each compiles once; stock agents take [B]."""
        weights = np.float32(weights)
        if self._stock:
            return tf.constant(weights)
        return tf.constant(np.broadcast_to(weights.reshape(4, -1), (4, 4)))

    def make(self, step_type, **fields):
        step_type = np.array(step_type)[:, : self.frames]
        fields = {"reward": np.arange(step_type.size).reshape(4, -1) % 3} | fields
        return helpers.random_rollout(self.agent, 4, self.frames, step_type=step_type, **fields)

    def after(self, experience=None, weights=(1, 1, 1, 1), calls=2):
        """Every variable's value after training from the start."""
        for variable, value in zip(self.variables, self.start, strict=True):
            variable.assign(value)
        for _ in range(calls):
            self.agent.train(experience or self.experience, self._weigh(weights))
        return [variable.numpy() for variable in self.variables]


def variables_in(agent):
    """All that a checkpoint would hold, optimisers included."""
    found = {id(v): v for v in agent.variables}
    for item in tf.train.TrackableView(agent).descendants():
        if isinstance(item, tf.keras.optimizers.legacy.Optimizer):
            found |= {id(v): v for v in item.variables()}
    return list(found.values())


subject_for = functools.cache(Subject)


def over(names):
    """Keeps one agent's checks in one test process."""
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in names]
    )


def changed(experience, mask, *fields):
    def change(values):
        where = np.reshape(mask, np.shape(mask) + (1,) * (values.shape.rank - 2))
        return tf.where(where, values + 0.5, values)

    return experience._replace(**{field: change(getattr(experience, field)) for field in fields})


@over(EVERY)
def test_specs_the_counter_and_learning(name):
    subject = subject_for(name)
    agent = subject.agent
    assert nest_utils.get_outer_rank(subject.experience, agent.collect_data_spec) == 2
    subject.after(calls=0)
    before, count = values_of(agent.policy), int(agent.train_step_counter)
    subject.after(calls=2)
    assert int(agent.train_step_counter) == count + 2
    assert not same(before, values_of(agent.policy))
    assert all(np.isfinite(value).all() for value in values_of(agent))


@over(OURS)
def test_loss_changes_nothing(name):
    subject = subject_for(name)
    subject.after(calls=0)
    assert np.isfinite(subject.agent.loss(subject.experience).loss)
    assert same(subject.start, [variable.numpy() for variable in subject.variables])


@over(OURS)
def test_a_row_without_weight_teaches_nothing(name):
    subject = subject_for(name)
    other = changed(subject.experience, [[False]] * 3 + [[True]], "observation", "reward")
    assert same(subject.after(weights=(1, 2, 1, 0)), subject.after(other, weights=(1, 2, 1, 0)))
    assert not same(subject.after(), subject.after(other))


@over(OURS)
def test_nothing_is_learned_across_an_episode_boundary(name):
    """Row 1 ends after one step. Neither its boundary nor the next episode may affect that step."""
    subject = subject_for(name)
    weights = [[0] * 4, [1, 1, 0, 0], [1, 0, 0, 0], [1] * 4]
    beyond = np.array([[0] * 4, [0, 0, 1, 1], [1] * 4, [0] * 4], bool)
    boundary = subject.experience.step_type.numpy() == LAST
    other = changed(changed(subject.experience, beyond, "observation"), beyond | boundary, "reward")
    assert same(subject.after(weights=weights), subject.after(other, weights=weights))


@over(LEARNERS)
@pytest.mark.parametrize(("discount", "value"), [(1, 1 / (1 - 0.5)), (0, 1)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(name, discount, value):
    """One-step episodes in a single state, with reward 1; the boundary's reward is a trap."""
    subject = subject_for(name)
    experience = subject.make(
        [[FIRST, LAST] * 2] * 4, reward=[[1, 500] * 2] * 4, discount=[[discount, 1] * 2] * 4
    )
    experience = experience._replace(observation=tf.zeros_like(experience.observation))
    if "log_probability" not in experience.policy_info and name != "dqn":
        experience = experience._replace(action=tf.zeros_like(experience.action))
    subject.after(experience, calls=250)
    agent = subject.agent
    if hasattr(agent, "_critic"):
        learned = agent._value_normalizer.denormalize(
            agent._critic(tf.zeros([1, 2]), tf.zeros([1, 0]))
        )
        assert learned.numpy().item() == pytest.approx(value, abs=0.1)
    else:
        # With a target of 0, the error is the value, negated.
        probe = experience._replace(reward=experience.reward * 0, discount=experience.discount * 0)
        learned = -np.mean(agent.loss(probe).extra.td_error)
        assert learned == pytest.approx(1, abs=0.1) if value == 1 else learned > 1.7


@over(WRAPPERS)
def test_the_environments_reward_changes_no_weight(name):
    subject = subject_for(name)
    poisoned = subject.experience._replace(reward=subject.experience.reward * np.nan)
    tf.random.set_seed(0)
    clean = subject.after()
    tf.random.set_seed(0)
    assert same(clean, subject.after(poisoned))


@over(EVERY)
def test_a_checkpoint_restores_everything(name, tmp_path):
    subject = subject_for(name)
    saved = subject.after()
    checkpoint = tf.train.Checkpoint(agent=subject.agent)
    path = checkpoint.write(str(tmp_path / "c"))
    subject.after(calls=0)
    checkpoint.read(path).assert_consumed()
    assert same(saved, [variable.numpy() for variable in subject.variables])
