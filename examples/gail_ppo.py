"""GAIL around TF-Agents' own PPO. Usage: python SCRIPT STEPS DEMONSTRATIONS"""

import sys

import tensorflow as tf
from tf_agents.agents import PPOClipAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.utils import common

import tfgail

env = TFPyEnvironment(tfgail.load_environment("CartPole-v1", num_envs=16, seed=0))
agent = PPOClipAgent(
    env.time_step_spec(),
    env.action_spec(),
    tf.keras.optimizers.Adam(1e-3),
    ActorDistributionNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
    ValueNetwork(env.observation_spec(), fc_layer_params=(64, 64)),
    importance_ratio_clipping=0.2,
    use_gae=True,
    num_epochs=10,
)
agent = tfgail.GAILAgent(agent, demonstrations=tfgail.load_demonstrations(sys.argv[2]))
agent.initialize()

rollout = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=128)
driver = DynamicStepDriver(env, agent.collect_policy, [rollout.add_batch], num_steps=2048)
collect, train = common.function(driver.run), common.function(agent.train)

for _ in range(0, int(sys.argv[1]), 2048):
    collect()
    loss_info = train(rollout.gather_all())
    rollout.clear()
print("loss:", float(loss_info.loss))
