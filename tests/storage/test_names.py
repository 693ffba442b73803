"""Stored state follows explicit names, and is restored whole or not at all."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfgail
from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC
from tfgail.storage import names, optimizers, tracking

FORMAT_2 = json.loads(Path(__file__).with_name("format_2.json").read_text())
PICTURES = helpers.ts.time_step_spec({"camera": tf.TensorSpec([16, 16, 3], tf.uint8)})


def agents():
    expert = helpers.random_demonstrations(continuous=True)
    cloning = {"demonstrations": expert, "bc_steps": 1, "infer_actions": True}
    transformer = functools.partial(tfgail.RoboticsTransformer, width=8, layers=1, image_blocks=1)
    return {
        "gail_ppo": lambda: tfgail.GAILAgent(
            tfgail.PPOAgent(STEP_SPEC, CONTINUOUS, memory_size=2, **cloning),
            expert,
            normalize_rewards=True,
            spectral_normalization=True,
        ),
        "airl_sac": lambda: tfgail.AIRLAgent(tfgail.SACAgent(STEP_SPEC, CONTINUOUS), expert),
        "reinforce": lambda: tfgail.ReinforceAgent(STEP_SPEC, DISCRETE, episodes_per_update=2),
        "dqn": lambda: tfgail.DQNAgent(STEP_SPEC, DISCRETE),
        "ddpg": lambda: tfgail.DDPGAgent(STEP_SPEC, CONTINUOUS, batch_normalization=True),
        "bc": lambda: tfgail.BCAgent(PICTURES, {"arm": CONTINUOUS, "grip": DISCRETE}),
        "sequence": lambda: tfgail.SequenceAgent(PICTURES, CONTINUOUS, transformer),
    }


@pytest.mark.parametrize("kind", FORMAT_2)
def test_the_names_are_those_of_the_checkpoint_format(kind):
    """A change to these needs a new format version and a migration."""
    assert sorted(names.named_variables(agents()[kind]())) == FORMAT_2[kind]


class Pair(names.StoredByName, tf.Module):
    def __init__(self, attributes, values):
        super().__init__()
        self._spelling = dict(zip(("low", "high"), attributes, strict=True))
        for attribute, value in zip(attributes, values, strict=True):
            setattr(self, attribute, tf.Variable(value))

    def stored_parts(self):
        return {name: getattr(self, attribute) for name, attribute in self._spelling.items()}


def test_attributes_can_swap_their_names(tmp_path):
    tracking.write(Pair("ab", [1.0, 2.0]), str(tmp_path / "c"))
    tracking.read(renamed := Pair("ba", [0.0, 0.0]), str(tmp_path / "c"))
    assert names.values_of(names.named_variables(renamed)) == {"low": 1, "high": 2}


def test_a_partial_restore_is_an_error_in_both_directions(tmp_path):
    def make(extra):
        pair = Pair("ab", [1.0, 2.0])
        pair.more = tf.Variable(3.0) if extra else None
        return pair

    for stored_extra in (True, False):
        tracking.write(make(stored_extra), str(tmp_path / "c"))
        tracking.read(make(stored_extra), str(tmp_path / "c"))
        with pytest.raises(AssertionError):
            tracking.read(make(not stored_extra), str(tmp_path / "c"))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"high": 5.0}, "only the network has low"),
        ({"high": 5.0, "low": 5.0, "other": 5.0}, "only the stored weights have other"),
        ({"high": 5.0, "low": [5.0]}, r"low is stored with shape \(1,\)"),
    ],
)
def test_weights_that_do_not_fit_assign_nothing(weights, message):
    variables = names.named_variables(Pair("ab", [1.0, 2.0]))
    with pytest.raises(tfgail.UserError, match=message):
        names.assign_by_name(variables, weights)
    assert names.values_of(variables) == {"low": 1, "high": 2}


def test_an_optimisers_slots_follow_their_variables_when_attributes_swap(tmp_path):
    def optimised(attributes):
        pair, adam = Pair(attributes, [1.0, 2.0]), tf.keras.optimizers.Adam(0.1)
        optimizers.build(adam, pair.trainable_variables, [pair])
        return tf.train.Checkpoint(pair=pair, adam=adam)

    def step(each, low, high):
        parts = each.pair.stored_parts()
        each.adam.apply_gradients(
            [(tf.constant(low), parts["low"]), (tf.constant(high), parts["high"])]
        )
        return names.values_of(parts)

    first, renamed = optimised("ab"), optimised("ba")
    step(first, 1.0, -5.0)
    renamed.read(first.write(str(tmp_path / "c"))).assert_consumed()
    assert step(renamed, 0.0, 0.0) == step(first, 0.0, 0.0)


@pytest.mark.parametrize("adam", [tf.keras.optimizers.Adam, tf.keras.optimizers.legacy.Adam])
def test_a_checkpoint_restores_an_optimisers_state_but_not_its_settings(tmp_path, adam):
    first, second = (tfgail.BCAgent(STEP_SPEC, DISCRETE, optimizer=adam(x)) for x in (0.1, 0.0))
    batch = helpers.trajectory(np.ones((1, 2, 2)), [[1, 1]])
    first.train(batch)
    path = tf.train.Checkpoint(agent=first).write(str(tmp_path / "c"))
    tf.train.Checkpoint(agent=second).read(path).assert_consumed()
    second.train(batch)
    assert int(second.stored_parts()["optimizer"].iterations) == 2
    assert helpers.same(first.trainable_variables, second.trainable_variables)
