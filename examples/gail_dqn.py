"""GAIL around TF-Agents' own DQN. Usage: python SCRIPT STEPS DEMONSTRATIONS"""

import sys

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils import common

import tfgail

env = TFPyEnvironment(tfgail.load_environment("CartPole-v1", num_envs=4, seed=0))
agent = DqnAgent(
    env.time_step_spec(),
    env.action_spec(),
    QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
    tf.keras.optimizers.Adam(1e-3),
    gamma=0.99,
    target_update_tau=0.01,
)
agent = tfgail.GAILAgent(agent, demonstrations=tfgail.load_demonstrations(sys.argv[2]))
agent.initialize()

replay = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=25_000)
driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=4)
batches = iter(replay.as_dataset(sample_batch_size=128, num_steps=2))
collect, train = common.function(driver.run), common.function(agent.train)

for step in range(0, int(sys.argv[1]), 4):
    collect()
    if step >= 100:
        loss_info = train(next(batches)[0])
print("loss:", float(loss_info.loss))
