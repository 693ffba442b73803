"""The residual on a frozen clone: what the policy does, and what its generator is given."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies.fixed_policy import FixedPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

import tfgail
from tests import cue_task, helpers
from tfgail import Demonstrations, Episode
from tfgail.core.ends import FIRST, LAST, MID
from tfgail.core.queue_options import QueueOptions
from tfgail.data.terminations import with_last_state_held
from tfgail.evaluation.distance import StateDistance
from tfgail.feeds.collector import Collector
from tfgail.networks.residual import Residual
from tfgail.ops import decisions
from tfgail.policies.py_policies import as_py_policy
from tfgail.runtime.clock import Clock

STEP = ts.time_step_spec(tf.TensorSpec([3]))
AMOUNT = BoundedTensorSpec([1], tf.float32, -1, 1)


def agent_around(action, generator, **options):
    clone = FixedPolicy(np.float32([action]), STEP, AMOUNT)
    return tfgail.FineTuningAgent(STEP, AMOUNT, clone=clone, generator=generator, **options)


def rollout_of(agent, rows, steps):
    with tfgail.load_environment(cue_task.env_id("continuous"), num_envs=rows) as env:
        env.reset()
        return Collector(env, as_py_policy(agent.collect_policy, 0), Clock()).collect(steps)


def test_decisions_match_a_plain_loop():
    random = np.random.default_rng(0)
    decides = (random.random((5, 20)) < 0.3) | (np.arange(20) % 4 == 3)
    reward, discount = np.float32(random.random((2, 5, 20)))
    times = decisions.first_frames(decides, 5)
    found = np.stack(decisions.merged(times, reward, discount), -1, dtype=float)
    for row in range(5):
        starts = np.flatnonzero(decides[row])[:5]
        spans = map(slice, starts, [*starts[1:], starts[-1] + 1])
        wanted = [(reward[row, s].sum(), discount[row, s].prod(), s.stop - 1) for s in spans]
        assert times[row].numpy().tolist() == starts.tolist()
        np.testing.assert_allclose(found[row], wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("chunk_steps", "fraction", "held"), [(4, 0, 4), (4, 0.5, 8), (12, 0.5, 12)]
)
def test_a_residual_may_outlast_a_short_play(chunk_steps, fraction, held):
    clone = FixedPolicy(np.float32([0]), STEP, AMOUNT)
    clone.queue_options = QueueOptions(16, chunk_steps)
    agent = tfgail.FineTuningAgent(
        STEP, AMOUNT, clone=clone, generator=tfgail.SACAgent, held_fraction=fraction
    )
    assert agent.train_sequence_length == held * tfgail.SACAgent(STEP, AMOUNT).train_sequence_length


def test_a_residual_is_held_and_its_steps_reach_the_generator_as_one():
    agent = agent_around(0.25, tfgail.PPOAgent, residual_steps=4)
    rollout = rollout_of(agent, 2, 23)
    assert np.flatnonzero(rollout.policy_info["decides"][0])[:6].tolist() == [0, 4, 8, 10, 11, 15]
    np.testing.assert_allclose(rollout.action, 0.25 + rollout.policy_info["residual"] / 2, 0, 1e-6)
    assert len(set(rollout.action[0, :4, 0])) == 1 and len(set(rollout.action[0, :10, 0])) == 3

    merged, _ = agent._decisions(tf.nest.map_structure(tf.constant, rollout), None)
    assert merged.step_type[0].numpy().tolist() == [FIRST, MID, MID, LAST, FIRST, MID]
    assert merged.next_step_type[0].numpy().tolist() == [MID, MID, LAST, FIRST, MID, MID]
    sums = np.add.reduceat(rollout.reward[0, :15], [0, 4, 8, 10, 11])
    np.testing.assert_allclose(merged.reward[0, :5], sums, 1e-5)


@pytest.mark.parametrize("generator", [tfgail.PPOAgent, tfgail.SACAgent])
def test_it_starts_as_the_clone_and_learns_to_correct_it(generator):
    agent = agent_around(0.5, functools.partial(generator, discount_factor=0.0), residual_limit=2.0)
    cues = ts.restart(tf.constant([[0.8, 0, -0.8], [-0.8, 0, 0.8]]), 2)

    def greedy():
        return agent.policy.action(cues, agent.policy.get_initial_state(2)).action.numpy()[:, 0]

    assert greedy().tolist() == [0.5, 0.5]
    train = tf.function(agent.train)
    if agent.train_sequence_length is None:
        with tfgail.load_environment(cue_task.env_id("continuous"), num_envs=64) as env:
            helpers.train_rounds(agent, env, 25, 16)
    else:
        rollout, random = rollout_of(agent, 128, 21), np.random.default_rng(0)
        for _ in range(600):
            times = random.integers(16, size=(128, 1)) + np.arange(agent.train_sequence_length)
            index = np.arange(128)[:, None], times
            train(tf.nest.map_structure(lambda x, index=index: x[index], rollout))
    np.testing.assert_allclose(greedy(), [0.8, -0.8], atol=0.3)


def test_the_limit_follows_the_demonstrated_change_and_a_choice_stays_legal():
    spec = {"amount": BoundedTensorSpec([1], tf.float32, 0, 100)}
    spec["choice"] = BoundedTensorSpec((), tf.int64, 0, 2)
    actions = {"amount": np.float32([[10], [13], [16], [19]]), "choice": np.zeros(4, int)}
    residual = Residual(spec, 1, 0.5)
    residual.fit(Demonstrations([Episode(np.zeros((4, 1)), actions)]))
    pushes = np.float32([[1, 0, 0.9, 0], [-1, -0.5, 0.6, 0.9]])
    legal = tf.constant([[1, 1, 1], [1, 1, 0]])
    moved = residual(tf.constant([[50.0, 0], [50, 0]]), pushes, legal)
    step = 0.5 * np.sqrt(3 * 3**2 / 4)
    np.testing.assert_allclose(moved, [[50 + step, 0], [50 - step, 1]], 1e-5)


def test_a_held_last_state_favours_the_policy_that_stays_at_the_goal():
    def walk(*parts, **flags):
        path = np.float32(np.concatenate(parts))[:, None]
        return Demonstrations([Episode(path, path[:-1], **flags)])

    there = np.linspace(0, 1, 11)
    (held,) = with_last_state_held(walk(there)).episodes
    assert held.terminated and held.observations[10:, 0].tolist() == [1] * 6

    stays, paces = walk(there, np.ones(33)), walk(*[there, there[::-1]] * 2)
    plain, holding = (StateDistance(walk(there), AMOUNT, 43, None, x) for x in (False, True))
    assert plain(paces) < plain(stays) and holding(stays) < 0.01 < holding(paces)
    assert holding(walk(there, terminated=True)) < 0.01
