"""Angles, position targets and pulses, from the cleaned demonstrations to the policy's actions."""

import math

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

import tfgail
from tests.reaching import demonstrations, reach, wrapped
from tfgail.core.demonstrations import transitions_of
from tfgail.data.cleaning.stage import clean
from tfgail.data.infer import infer_specs
from tfgail.networks.heads.relative import RelativeHead
from tfgail.policies.py_policies import as_py_policy
from tfgail.storage.names import policy_variables


def agent_for(kind, recorded, **options):
    cleaned = clean(recorded).demonstrations
    observation_spec, action_spec = tensor_spec.from_spec(infer_specs(cleaned))
    tf.keras.utils.set_random_seed(0)
    spec = time_step.time_step_spec(observation_spec)
    return kind(spec, action_spec, demonstrations=cleaned, **options), cleaned


def trained(agent, cleaned, steps):
    train = tf.function(agent.train, autograph=False)
    for batch in cleaned.as_dataset(128, agent.train_sequence_length, seed=0).take(steps):
        train(batch)
    return agent


def actions_of(policy, observations):
    count = len(tf.nest.flatten(observations)[0])
    first = time_step.restart(tf.nest.map_structure(tf.constant, observations), count)
    return policy.action(first, policy.get_initial_state(count)).action


def turns(first, second, period):
    return np.abs((np.asarray(first) - second + period / 2) % period - period / 2)


def crossing(**options):
    return demonstrations(wrapped(reach(scale=45, home=3.8), 360, -180), **options)


def spinning(period):
    """A wheel whose target is always about a fiftieth of a turn ahead."""
    starts = np.random.default_rng(0).uniform(0, 1, 10)
    angles = [(start + np.arange(80) / 100)[:, None] for start in starts]
    noise = np.random.default_rng(1).normal(0, 0.001, (80, 1))
    return demonstrations([(x % 1 * period, (x + 0.02 + noise) % 1 * period) for x in angles])


def test_an_agent_that_clones_at_its_start_learns_an_angle_and_its_mirror_agrees():
    agent, cleaned = agent_for(tfgail.PPOAgent, crossing(), bc_steps=400)
    agent.initialize()
    steps = transitions_of(cleaned)
    found = actions_of(agent.policy, steps.observation).numpy()
    assert np.abs(found[:, 0]).max() <= 180 and turns(found, steps.action, 360).max() < 12
    mirror = as_py_policy(agent.policy, 0)
    assert mirror.mirror
    mirrored = mirror.action(time_step.restart(steps.observation, len(found)), ()).action
    assert turns(mirrored, found, 360).max() < 0.01

    plain, _ = agent_for(tfgail.PPOAgent, crossing(keep=("angles",)), bc_steps=400)
    assert policy_variables(plain).keys() == policy_variables(agent).keys()


@pytest.mark.parametrize("relative", [True, False])
def test_an_untrained_clone_stays_on_the_arc_of_an_angle_inside_a_dict(relative):
    agent, cleaned = agent_for(tfgail.BCAgent, crossing(nested=True), relative_actions=relative)
    steps = transitions_of(cleaned)
    found = actions_of(agent.collect_policy, steps.observation)["first"]
    assert turns(found, 171, 360).max() < 55 and np.abs(found).max() <= 180
    farthest = turns(found, steps.observation["joints"][:, :1], 360).max()
    assert (farthest < 6) == relative


@pytest.mark.parametrize(
    ("kind", "options", "period"),
    [
        (tfgail.BCAgent, {"relative_actions": True}, 2 * math.pi),
        (tfgail.FlowAgent, {"chunk_size": 4, "width": 16, "blocks": 1, "state_noise": 0}, 4096),
    ],
)
def test_a_joint_that_goes_all_the_way_round_gets_no_wild_command(kind, options, period):
    agent, _ = agent_for(kind, spinning(period), **options)
    angles = np.linspace(0, 0.9999, 400, dtype=np.float32)[:, None] * np.float32(period)
    found = actions_of(agent.policy, angles).numpy()
    assert found.min() >= 0 and found.max() <= period
    assert turns(found, angles + 0.02 * period, period).max() < 0.02 * period


def test_only_position_targets_are_learned_relative_to_the_state():
    def head(kind):
        agent, cleaned = agent_for(
            tfgail.BCAgent, demonstrations(reach(kind)), relative_actions=True
        )
        return agent.traits.actor().head, agent, transitions_of(cleaned).observation

    assert not isinstance(head("velocities")[0], RelativeHead)
    found, agent, observations = head("targets")
    assert isinstance(found, RelativeHead)
    first = time_step.restart(observations, len(observations))
    mean = agent.collect_policy.distribution(first).action.mean()
    inside = np.abs(observations[:, :2] - 0.5).max(1) < 0.5
    np.testing.assert_allclose(
        mean[inside], actions_of(agent.policy, observations)[inside], atol=1e-5
    )


@pytest.mark.parametrize(("stays_on", "keep"), [(False, ()), (True, ()), (False, ("pulses",))])
def test_a_rare_pulse_is_not_averaged_away(stays_on, keep):
    random, pairs = np.random.default_rng(0), []
    for observations, actions in reach(episodes=20):
        time = np.arange(40) - random.integers(30, 40)  # It is pressed at any time near the end.
        seen = np.c_[observations, np.arange(40) >= 30, (time > 0) & stays_on]
        pairs.append((seen, np.c_[actions, (time == 0) | (time > 0) & stays_on]))
    agent, cleaned = agent_for(tfgail.BCAgent, demonstrations(pairs, keep=keep), weight_prior=True)
    observations = transitions_of(cleaned).observation
    pressed = actions_of(trained(agent, cleaned, 200).policy, observations).numpy()[:, 2] > 0.5
    is_ready = observations[:, 4] > observations[:, 5]
    assert not pressed[observations[:, 4] == 0].any()
    assert pressed[is_ready].mean() < 0.2 if keep else pressed[is_ready].mean() > 0.6
