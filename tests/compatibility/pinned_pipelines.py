"""Agents as a user's own TF-Agents pipeline builds, checkpoints and restores them.

A release and the present code both run this module, so it uses only public names. All paths are
relative to the folder of stored files.
"""

import numpy as np
import tensorflow as tf
import tree
from pinned_runs import LAYERS, env_id
from tf_agents.agents import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts
from tf_agents.utils import common

import tfgail


def _gail(generator, demonstrations):
    return tfgail.GAILAgent(
        generator,
        demonstrations,
        discriminator_layers=LAYERS,
        discriminator_batch_size=32,
        discriminator_learning_rate=0.01,
        discriminator_updates=1,
    )


def _gail_ppo(specs, demonstrations, counter):
    generator = tfgail.PPOAgent(
        *specs,
        demonstrations=demonstrations,
        bc_steps=100,
        actor_layers=LAYERS,
        value_layers=LAYERS,
        learning_rate=0.003,
        num_epochs=2,
    )
    return _gail(generator, demonstrations)


def _gail_sac(specs, demonstrations, counter):
    generator = tfgail.SACAgent(
        *specs, actor_layers=LAYERS, critic_layers=LAYERS, learning_rate=0.01
    )
    return _gail(generator, demonstrations)


def _gail_stock_dqn(specs, demonstrations, counter):
    network = QNetwork(specs[0].observation, specs[1], fc_layer_params=LAYERS)
    optimizer = tf.keras.optimizers.Adam(0.01)
    generator = DqnAgent(*specs, network, optimizer, gamma=0.9, train_step_counter=counter)
    return _gail(generator, demonstrations)


def _td3(specs, demonstrations, counter):
    return tfgail.DDPGAgent(
        *specs,
        actor_layers=LAYERS,
        critic_layers=LAYERS,
        twin_critics=True,
        policy_delay=2,
        learning_rate=0.01,
        train_step_counter=counter,
    )


def _dqn(specs, demonstrations, counter):
    return tfgail.DQNAgent(*specs, q_layers=LAYERS, learning_rate=0.01, train_step_counter=counter)


def _bc(specs, demonstrations, counter):
    return tfgail.BCAgent(*specs, actor_layers=LAYERS, learning_rate=0.01)


def _sequence(specs, demonstrations, counter):
    def network(**given):
        return tfgail.RoboticsTransformer(**given, width=16, layers=1, heads=2, hidden=16, bins=16)

    optimizer = tf.keras.optimizers.Adam(0.01)
    return tfgail.SequenceAgent(*specs, network, optimizer, time_sequence_length=3)


# The task, the agent's factory, and whether the checkpoint also has `policy` and `global_step`.
PIPELINES = {
    "gail_ppo": ("reach", _gail_ppo, False),
    "gail_sac": ("reach", _gail_sac, False),
    "gail_stock_dqn": ("grid", _gail_stock_dqn, True),
    "td3": ("reach", _td3, True),
    "dqn": ("grid", _dqn, False),
    "bc": ("reach", _bc, False),
    "sequence": ("reach", _sequence, False),
}


class Pipeline:
    """A newly built agent. Making a `common.Checkpointer` for it restores what is stored."""

    def __init__(self, name):
        self.name = name
        self.task, factory, self._saves_more = PIPELINES[name]
        with tfgail.load_environment(env_id(self.task)) as env:
            specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
        self._counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        demonstrations = tfgail.load_demonstrations(f"recordings/{self.task}")
        self.agent = factory(specs, demonstrations, self._counter)

    def checkpointer(self):
        more = (
            {"policy": self.agent.policy, "global_step": self._counter} if self._saves_more else {}
        )
        return common.Checkpointer(f"pipelines/{self.name}/agent", agent=self.agent, **more)

    def policy_checkpointer(self):
        return common.Checkpointer(f"pipelines/{self.name}/policy", policy=self.agent.policy)

    def experience(self):
        with np.load(f"pipelines/{self.name}/experience.npz") as arrays:
            leaves = [tf.constant(array) for array in arrays.values()]
        return tf.nest.pack_sequence_as(self.agent.collect_data_spec, leaves)

    def actions(self):
        with np.load(f"inputs/{self.task}.npz") as arrays:
            observation = tf.constant(np.concatenate(arrays["observation"]))
        policy, batch = self.agent.policy, len(observation)
        step = policy.action(ts.restart(observation, batch), policy.get_initial_state(batch))
        return step.action.numpy().tolist()

    def behaviour(self):
        """Returns the step count, the greedy actions, and the learned rewards if there are any."""
        found = {"train_steps": int(self.agent.train_step_counter), "actions": self.actions()}
        if isinstance(self.agent, tfgail.GAILAgent):
            found["rewards"] = self.agent.rewards(self.experience()).numpy().tolist()
        return found

    def train(self, updates):
        """Returns the metrics of the last of some updates, by their paths in `LossInfo`."""
        train, experience = common.function(self.agent.train, autograph=False), self.experience()
        for _ in range(updates):
            loss_info = train(experience)
        return {
            "/".join(map(str, path)): float(np.mean(value))
            for path, value in tree.flatten_with_path(loss_info)
            if value is not None
        }

    def continued(self):
        """Returns the behaviour after three more updates, which use the optimisers' state."""
        tf.random.set_seed(0)
        metrics = self.train(3)
        return self.behaviour() | {"metrics": metrics}
