"""Several sources at once."""

import json

import numpy as np
import pytest

from tests.data import samples as s
from tests.data.samples import npz, read, refusal
from tests.helpers import served
from tfgail.core.demonstrations import step_weights

HEADER = "episode,obs_0,obs_1,obs_2,obs_3,action"


@pytest.fixture
def two():
    rows = list(zip(s.IDS, *s.STATES.T, s.CHOICES, strict=True))
    return [npz(obs=s.STATES, actions=s.CHOICES, dones=s.DONES), s.csv(HEADER, rows[:8])]


def test_sources_of_different_formats_are_joined_in_order(two, command):
    for source in (two, [read(two[0]), two[1]]):
        assert s.lengths(found := read(source)) == [*s.LENGTHS, 8]
        assert step_weights(found) is None
    assert json.loads(command("demos", "inspect", *two, "--json"))["steps"] == 38


def test_weights_are_shares_of_the_samples(two):
    weights = step_weights(read(two, "--demo_weights 1,3"))
    np.testing.assert_allclose(weights, [0.25 / 30] * 30 + [0.75 / 8] * 8)


@pytest.mark.parametrize("weights", ["1", "1,0", "1,x", "1,2,3", "1,inf"])
def test_other_weights_are_refused(two, weights):
    assert "one number above 0 for each of the 2 sources" in refusal(
        two, f"--demo_weights {weights}"
    )


def test_a_mismatch_is_refused_with_both_shapes(two):
    narrow = npz("narrow.npz", obs=s.STATES[:, :3], actions=s.CHOICES)
    assert "d.npz has observations of shape (4,), and narrow.npz has (3,)" in refusal(
        [*two, narrow]
    )


def test_a_column_flag_applies_to_the_sources_that_have_those_names(two):
    other = npz("other.npz", x=s.STATES, u=s.CHOICES, dones=s.DONES)
    found = read([two[0], other], "--column observations=x --column actions=u")
    assert s.lengths(found) == s.LENGTHS * 2
    assert "'u2'" in refusal(two, "--column actions=u2")


def test_words_get_one_index_in_all_sources():
    paths = [
        s.csv("obs,action", [(1.5, x) for x in words], f"{words}.csv") for words in ("cb", "Ba")
    ]
    found = read(paths)
    assert [found.action_names[x].lower() for x in s.steps(found, "actions")] == list("cbba")


@pytest.mark.parametrize(("weights", "action"), [("9,1", 0), ("1,9", 1)])
def test_training_follows_the_heavier_source(command, tmp_path, weights, action):
    """The sources disagree about the action in every state."""
    flags = [
        f"--demos={npz(f'{a}.npz', obs=s.STATES, acts=[a] * 30, dones=s.DONES)}" for a in (0, 1)
    ]
    flags += ["--demo_weights", weights, "--gin_param=tfgail.train.held_out_fraction=0"]
    command("train", "--gin_file=bc.gin", *flags, "--steps=100", "--root_dir=run")
    assert served(tmp_path / "run/policy", s.STATES).tolist() == [action] * 30
