"""What TF-Agents' own drivers and observers write."""

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.replay_buffers.reverb_utils import ReverbAddTrajectoryObserver
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfgail import load_demonstrations
from tfgail.feeds.server import local_server


class Counter(PyEnvironment):
    """Observes a count that never restarts. Its episodes take turns at the given lengths."""

    def __init__(self, start, lengths):
        super().__init__(handle_auto_reset=True)
        self.count, self.lengths = start - 1, list(lengths)

    def observation_spec(self):
        return ArraySpec((1,), np.float32)

    def action_spec(self):
        return BoundedArraySpec((), np.int64, 0, 1)

    def _reset(self):
        self.count, self.left = self.count + 1, self.lengths[0]
        self.lengths.reverse()
        return ts.restart(np.float32([self.count]))

    def _step(self, action):
        self.count, self.left = self.count + 1, self.left - 1
        return (ts.transition if self.left else ts.termination)(np.float32([self.count]), 1.0)


def policy_for(env):
    return RandomPyPolicy(env.time_step_spec(), env.action_spec())


def counts(demonstrations):
    return sorted(e.observations[: len(e), 0].tolist() for e in demonstrations.episodes)


@pytest.mark.parametrize(("length", "stride"), [(2, 1), (4, 1), (4, 2)])
def test_a_reverb_table_of_overlapping_windows(length, stride):
    env = Counter(0, [6, 10])
    policy = policy_for(env)
    signature = tensor_spec.add_outer_dim(tensor_spec.from_spec(policy.collect_data_spec))
    selectors = reverb.selectors.Uniform(), reverb.selectors.Fifo()
    table = reverb.Table("t", *selectors, 99, reverb.rate_limiters.MinSize(1), signature=signature)
    with local_server([table]) as server:
        client = server.localhost_client()
        observer = ReverbAddTrajectoryObserver(client, "t", length, stride)
        driver = PyDriver(env, policy, [observer], max_episodes=2)
        driver.run(env.reset())
        observer.close()
        found = load_demonstrations(client)
    assert counts(found) == [list(range(6)), list(range(7, 17))]
    assert all(episode.terminated for episode in found.episodes)


@pytest.mark.parametrize("stacked", [False, True])
def test_a_batched_driver_keeps_its_environments_apart(stacked):
    env = BatchedPyEnvironment([Counter(0, [3, 5]), Counter(100, [5, 3])], multithreading=False)
    policy, items, step = policy_for(env), [], env.reset()
    for _ in range(10):
        action = policy.action(step)
        items.append(trajectory.from_transition(step, action, step := env.step(action.action)))
    source = tf.nest.map_structure(lambda *x: np.stack(x), *items) if stacked else items
    wanted = [range(3), range(4, 9), range(100, 105), range(106, 109)]
    assert counts(load_demonstrations(source)) == list(map(list, wanted))
