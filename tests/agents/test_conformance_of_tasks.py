"""Every agent learns with action masks, with nested actions and with a user's networks."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.networks.value_rnn_network import ValueRnnNetwork
from tf_agents.specs import tensor_spec

import tfgail
from tests import cue_task, helpers
from tfgail.evaluation.replay import relabel
from tfgail.feeds.collector import Collector
from tfgail.policies.py_policies import RandomPolicy, as_py_policy
from tfgail.runtime.clock import Clock

pytestmark = pytest.mark.usefixtures("plain_graphs")

MASK = {"observation_and_action_constraint_splitter": lambda x: (x["cue"], x["legal"])}
ON_POLICY = {"discount_factor": 0.1, "learning_rate": 0.01, "value_learning_rate": 0.01}
REPLAY = {"discount_factor": 0.1, "learning_rate": 0.005, "n_step": 1}
WIDE = {"initial_temperature": 0.3}
CRITIC = {"critic_learning_rate": 0.01}


def small(network, **settings):
    return functools.partial(network, **settings or {"fc_layer_params": (32,)})


def recurrent(network):
    sizes = {"input_fc_layer_params": None, "lstm_size": (16,), "output_fc_layer_params": None}
    return functools.partial(network, **sizes)


def two_dense_layers(input_tensor_spec):
    return CriticNetwork(input_tensor_spec, joint_fc_layer_params=(32, 32))


def adversarial(wrapper, generator, **options):
    def make(*specs, demonstrations, **settings):
        return wrapper(
            generator(*specs, **settings), demonstrations, discriminator_updates=8, **options
        )

    return make


def sequence(*specs, **settings):
    network = functools.partial(tfgail.RoboticsTransformer, width=16, layers=1, hidden=16, bins=16)
    return tfgail.SequenceAgent(*specs, network, None, time_sequence_length=1, **settings)


ppo = functools.partial(tfgail.PPOAgent, **ON_POLICY | {"learning_rate": 0.003}, num_epochs=2)
a2c = functools.partial(tfgail.A2CAgent, **ON_POLICY)
reinforce = functools.partial(tfgail.ReinforceAgent, **ON_POLICY)
dqn = functools.partial(tfgail.DQNAgent, **REPLAY)
ddpg = functools.partial(tfgail.DDPGAgent, **REPLAY, **CRITIC, ou_stddev=0.3)
sac = functools.partial(tfgail.SACAgent, **REPLAY, **CRITIC, initial_temperature=0.02)
bc = functools.partial(tfgail.BCAgent, learning_rate=0.01)
flow = functools.partial(tfgail.FlowAgent, learning_rate=0.01, width=32, blocks=1, total_steps=250)
careful_a2c = functools.partial(a2c, learning_rate=0.004)
gail, airl = (adversarial(wrapper, careful_a2c) for wrapper in (tfgail.GAILAgent, tfgail.AIRLAgent))
THEIRS = {"actor_network": small(ActorDistributionNetwork), "value_network": small(ValueNetwork)}
SQUASHED = small(
    ActorDistributionNetwork,
    fc_layer_params=(32,),
    continuous_projection_net=TanhNormalProjectionNetwork,
)

# The agent, the kind of action, and further settings.
CASES = {
    "ppo, masked dict": (ppo, "mixed", MASK),
    "a2c, masked dict": (a2c, "mixed", MASK),
    "reinforce, masked dict": (reinforce, "mixed", MASK),
    "dqn, masked dict": (dqn, "named", MASK),
    "ddpg, tuple": (ddpg, "pair", {}),
    "sac, tuple": (sac, "pair", {}),
    "bc, masked dict": (bc, "mixed", MASK),
    "sequence, masked dict": (sequence, "mixed", MASK | {"learning_rate": 0.01}),
    "flow, masked dict": (flow, "mixed", MASK),
    "flow, masked choice": (flow, "discrete", MASK),
    "gail, masked dict": (gail, "mixed", MASK),
    "airl, masked dict": (airl, "mixed", MASK),
    "airl with sac": (adversarial(tfgail.AIRLAgent, sac), "continuous", WIDE),
    "ppo, their networks": (ppo, "mixed", MASK | THEIRS),
    "a2c, their networks": (a2c, "continuous", THEIRS),
    "reinforce, their networks": (reinforce, "discrete", THEIRS),
    "dqn, their network": (dqn, "discrete", MASK | {"q_network": small(QNetwork)}),
    "ddpg, their networks": (
        ddpg,
        "continuous",
        {"actor_network": small(ActorNetwork), "critic_network": two_dense_layers},
    ),
    "sac, their networks": (
        sac,
        "continuous",
        {"actor_network": SQUASHED, "critic_network": two_dense_layers},
    ),
    "bc, their network": (bc, "mixed", MASK | {"actor_network": small(ActorDistributionNetwork)}),
    "gail, their networks": (
        adversarial(tfgail.GAILAgent, a2c, discriminator_network=two_dense_layers),
        "continuous",
        THEIRS,
    ),
    "a2c, their recurrent networks": (
        a2c,
        "discrete",
        {
            "actor_network": recurrent(ActorDistributionRnnNetwork),
            "value_network": recurrent(ValueRnnNetwork),
        },
    ),
    "dqn, their recurrent network": (
        dqn,
        "discrete",
        {"q_network": recurrent(QRnnNetwork), "sequence_length": 3},
    ),
    "bc, their recurrent network": (
        bc,
        "discrete",
        {"actor_network": recurrent(ActorDistributionRnnNetwork), "sequence_length": 3},
    ),
}


def train(agent, env, demonstrations):
    update, length = tf.function(agent.train, autograph=False), agent.train_sequence_length
    agent.initialize()
    if agent.traits.data == "offline":
        for batch in demonstrations.as_dataset(32, length, seed=0).take(250):
            update(batch)
        return
    collector = Collector(env, as_py_policy(agent.collect_policy, 0), Clock())
    Collector(env, RandomPolicy(agent.collect_policy, 0), Clock()).collect(5)
    rounds, steps = (250, length - 1) if length else (60, 8)
    for _ in range(rounds * (3 if agent.traits.generator else 1)):
        update(collector.collect(steps))


@pytest.mark.parametrize("case", CASES)
def test_an_agent_learns_and_only_ever_takes_legal_actions(case):
    make, actions, settings = CASES[case]
    masked = MASK.keys() <= settings.keys()
    env_id = cue_task.env_id(actions, masked)
    demonstrations = cue_task.demonstrations(actions, masked)
    with tfgail.load_environment(env_id, num_envs=16, seed=0) as env:
        specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
        agent = make(*specs, demonstrations=demonstrations, **settings)
        env.reset()
        train(agent, env, demonstrations)
    assert helpers.greedy_episodes(agent, env_id).return_mean > 8.5


@pytest.mark.parametrize(
    ("make", "actions", "settings"),
    [
        (ppo, "mixed", {"memory_size": 4}),
        (dqn, "discrete", {"q_network": recurrent(QRnnNetwork)}),
        (sac, "pair", {}),
    ],
)
def test_the_bc_start_suits_memory_and_nested_actions(make, actions, settings):
    env_id, demonstrations = cue_task.env_id(actions), cue_task.demonstrations(actions)
    with tfgail.load_environment(env_id) as env:
        specs = env.time_step_spec(), env.action_spec()
    agent = make(*specs, demonstrations=demonstrations, bc_steps=300, **settings)
    agent.initialize()
    assert helpers.greedy_episodes(agent, env_id).return_mean > 9


@pytest.mark.parametrize(("make", "settings"), [(dqn, {}), (a2c, {"memory_size": 4})])
def test_action_inference_suits_replay_and_recurrent_generators(make, settings):
    """The next observation shows the action, so the expert's can be inferred from its states."""
    random = np.random.default_rng(0)

    def walk(choose, rows, steps):
        cues = random.choice([-1.0, 1.0], (rows, steps))
        actions = choose(cues)
        return np.float32(np.stack([cues, np.roll(actions, 1, 1)], -1)), actions

    states, wanted = walk(lambda cues: 2 * (cues > 0), 10, 20)
    demonstrations = tfgail.Demonstrations(tfgail.Episode(x, None) for x in states)
    settings = settings | {"bc_steps": 500, "infer_actions": True, "learning_rate": 0.0}
    agent = make(helpers.STEP_SPEC, helpers.DISCRETE, demonstrations=demonstrations, **settings)
    agent.initialize()
    update = tf.function(agent.train, autograph=False)
    frames = helpers.random_rollout(agent, 32, agent.train_sequence_length or 8)
    for _ in range(500 if agent.train_sequence_length else 30):
        seen, taken = walk(lambda cues: random.integers(3, size=cues.shape), *frames.reward.shape)
        update(frames._replace(observation=tf.constant(seen), action=tf.constant(taken)))
    found = relabel(as_py_policy(agent.policy, 0), demonstrations)
    assert (
        np.mean([x.actions == y[: len(x)] for x, y in zip(found.episodes, wanted, strict=True)])
        > 0.9
    )
