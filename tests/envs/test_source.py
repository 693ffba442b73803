"""Environments of either kind, from ids and functions, and how they are made again."""

import functools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation
from tf_agents.environments import suite_gym, wrappers

from tests import own_tasks
from tests.helpers import FIRST, LAST, MID
from tfgail import UserError, load_environment
from tfgail.core.masks import MaskSplitter
from tfgail.envs.action_mask import check_mask
from tfgail.envs.load import make_batch
from tfgail.envs.make import time_limit
from tfgail.envs.source import EnvSource
from tfgail.envs.spaces import specs_of

CORRIDOR = "tests.own_tasks:Corridor"


def last_step(source, action):
    """Returns an episode's length, and its last discount and reward."""
    with make_batch(source, 1, 0, use_envpool=False) as env:
        step, length = env.reset(), 0
        while not step.is_last():
            step, length = env.step(np.array([action])), length + 1
    return length, step.discount.item(), step.reward.item()


def test_a_py_environment_keeps_its_specs_and_its_ends():
    with load_environment(CORRIDOR, num_envs=2) as env:
        assert env.observation_spec() == own_tasks.Corridor().observation_spec()
        assert env.action_spec() == own_tasks.Corridor().action_spec()
        steps = [env.reset()] + [env.step(np.array([1, 0])) for _ in range(10)]
    assert steps[0].observation.dtype == np.float64
    assert [step.step_type[0] for step in steps[:5]] == [FIRST, MID, MID, LAST, FIRST]
    assert (steps[3].discount[0], steps[3].reward[0]) == (0, 1)
    assert (steps[10].step_type[1], steps[10].discount[1]) == (LAST, 1)


@pytest.mark.parametrize(
    "source",
    [
        EnvSource(CORRIDOR, {"max_episode_steps": 4}),
        EnvSource(lambda: wrappers.TimeLimit(own_tasks.Corridor(), 4)),
        EnvSource(lambda: suite_gym.load("CartPole-v1", max_episode_steps=4)),
        EnvSource(own_tasks.short_pole, {"limit": 4}),
        EnvSource("CartPole-v1", wrappers=[lambda env: wrappers.TimeLimit(env, 4)]),
        EnvSource(CORRIDOR, wrappers=[lambda env: gymnasium.wrappers.TimeLimit(env, 4)]),
    ],
)
def test_a_time_limit_is_known_and_keeps_its_discount(source):
    assert time_limit(source.make()) == 4
    assert last_step(source, 0)[:2] == (4, 1)


def test_the_time_limit_that_suite_gym_calls_a_termination_is_a_time_limit():
    assert last_step(EnvSource(lambda: suite_gym.load("MountainCar-v0")), 0)[:2] == (200, 1)
    assert last_step(EnvSource(lambda: suite_gym.load("CartPole-v1")), 0)[1] == 0


def test_wrappers_of_both_kinds_mix_and_a_recipe_makes_them_again():
    chain = [
        own_tasks.Doubled,
        functools.partial(wrappers.ActionRepeat, times=3),
        functools.partial(FrameStackObservation, stack_size=2),
    ]
    source = EnvSource(functools.partial(own_tasks.Corridor, pay=4), wrappers=chain)
    again = EnvSource.from_recipe(json.loads(json.dumps(source.recipe)))
    for each in (source, again, EnvSource.unpickled(source.pickled())):
        observation_spec, action_spec = specs_of(each.make())
        assert (observation_spec.shape, action_spec.dtype) == ((2, 2), np.int32)
        assert last_step(each, 1) == (1, 0, 8)


def test_a_lambda_reaches_a_child_process_but_cannot_be_recorded():
    source = EnvSource(lambda: own_tasks.Corridor(pay=3), wrappers=[own_tasks.Doubled])
    assert last_step(EnvSource.unpickled(source.pickled()), 1)[2] == 6
    with pytest.raises(UserError, match=r"could not record.*<lambda>.*--env module:function"):
        EnvSource.from_recipe(source.recipe)
    assert last_step(EnvSource.from_recipe(source.recipe, CORRIDOR), 1)[2] == 2


def test_copies_with_one_fixed_seed_are_made_to_differ(caplog):
    source = EnvSource(CORRIDOR, {"seed": 0})
    source.probe()
    with make_batch(source, 50, 80, use_envpool=False) as env:
        assert len(set(env.reset().observation[:, 1])) == 50
    assert "start alike" in caplog.text


def test_a_function_that_returns_one_object_has_a_single_copy(caplog):
    held = own_tasks.Corridor()
    source = EnvSource(lambda: wrappers.TimeLimit(held, 5))
    source.probe()
    assert source.is_single and "the same object twice" in caplog.text
    other = EnvSource(lambda: wrappers.TimeLimit(own_tasks.Corridor(), 5))
    other.probe()
    assert not other.is_single


def test_an_observation_of_the_wrong_shape_gives_both_shapes():
    with pytest.raises(UserError, match=r"of shape \(3,\), but it declares the shape \(2,\)"):
        last_step(EnvSource("tests.own_tasks:Misshapen"), 0)

    def without_key(env):
        return gymnasium.wrappers.TransformObservation(env, lambda x: {"cue": x["cue"]}, None)

    with pytest.raises(UserError, match=r"shape \{'cue': \(2,\)\}, but .*'noise': \(2, 2\)"):
        EnvSource("tests.helpers:Mixed-v0", wrappers=[without_key]).make().reset()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("tests.own_tasks:Coridor", "Did you mean 'Corridor'"),
        ("nowhere:load", "Cannot import 'nowhere'"),
        ("tests.own_tasks:right", r"Cannot make the environment.*TypeError"),
        (lambda: 3, "must return a single PyEnvironment or Gymnasium environment, not 3"),
        (lambda: load_environment("CartPole-v1", num_envs=2), "a batch of 2"),
    ],
)
def test_a_bad_function_is_explained(env, message):
    with pytest.raises(UserError, match=message):
        EnvSource(env).make()


def test_the_splitter_takes_the_mask_out():
    assert MaskSplitter("m")({"m": 1, "x": 2}) == (2, 1)
    assert MaskSplitter("a/m")({"a": {"m": 1, "x": 2}, "y": 3}) == ({"a": {"x": 2}, "y": 3}, 1)


@pytest.mark.parametrize(
    ("key", "message"),
    [("Legal", "Did you mean 'legal'"), ("level", "has 1 entries.*action's 3 values")],
)
def test_a_wrong_mask_is_refused(key, message):
    with pytest.raises(UserError, match=message):
        check_mask(key, *specs_of(EnvSource(own_tasks.Gears).make()))
