"""What the leading axes mean."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data import samples as s
from tests.data.samples import advice_in, lengths, npz, read, refusal, steps

WALKS = s.STATES[:3, None] + np.linspace(0, 1, 40, dtype="f4").reshape(10, 4)
NOISE = np.random.default_rng(1).normal(size=(30, 10, 4)).astype("f4")


def test_a_stack_without_rewards_is_episodes_if_time_shows():
    found = read(npz(obs=WALKS, actions=s.CHOICES.reshape(3, 10, 1)))
    assert lengths(found) == [10] * 3
    np.testing.assert_array_equal(found.episodes[1].observations, WALKS[1])


def test_a_stack_in_no_order_is_refused_and_each_flag_gives_its_reading(command):
    path = npz(obs=NOISE[:3], actions=s.CHOICES.reshape(3, 10))
    readings = {flag: lengths(read(path, flag)) for flag in advice_in(refusal(path))}
    assert readings == {
        "--axes time": [3],
        "--axes episode,time": [10] * 3,
        "--axes time,env": [3] * 10,
    }
    facts = json.loads(command("demos", "inspect", path, "--env=CartPole-v1", "--json"))
    assert (facts["episodes"], facts["steps"], facts["fits"]) == (3, 30, True)


def test_more_rows_than_columns_in_no_order_are_refused():
    path = npz(obs=NOISE, actions=NOISE[..., :2], rewards=NOISE[..., 0])
    readings = [lengths(read(path, flag)) for flag in advice_in(refusal(path))]
    assert readings == [[10] * 30, [30] * 10]


def test_parallel_environments_hold_several_episodes_each():
    dones = np.zeros((20, 2), bool)
    dones[[7, 19], 0] = dones[[11, 19], 1] = True
    states = np.stack([s.STATES[:20], s.STATES[8:28]], 1)
    found = read(npz(obs=states, actions=s.CHOICES[:20, None] + [0, 0], dones=dones))
    assert lengths(found) == [8, 12, 12, 8]
    np.testing.assert_array_equal(found.episodes[2].observations, s.STATES[8:20])


@pytest.mark.parametrize("evidence", ["lengths", "mask", "dones"])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_padding_is_removed(evidence, fill):
    sizes = np.array([4, 10, 7])
    real = np.arange(10) < sizes[:, None]
    marks = {"lengths": sizes, "mask": real, "dones": np.arange(10) == sizes[:, None] - 1}
    arrays = {"dones": marks["dones"], evidence: marks[evidence], "rewards": real * 1.0}
    states = np.where(real[..., None], WALKS, fill)
    found = read(npz(states=states, actions=s.CHOICES.reshape(3, 10) * real, **arrays))
    assert lengths(found) == [4, 10, 7] and all(e.terminated for e in found.episodes)
    np.testing.assert_array_equal(steps(found), WALKS[real])


def test_imitations_parquet_has_a_row_for_each_episode():
    Path("hub/data").mkdir(parents=True)
    columns = {
        "obs": [path.tolist() for path in s.PATHS],
        "acts": [x.tolist() for x in s.by_episode(s.CHOICES)],
        "infos": [["{}"] * n for n in s.LENGTHS],
        "terminal": [True, False, True],
        "rews": [[1.0] * n for n in s.LENGTHS],
    }
    pq.write_table(pa.table(columns), "hub/data/train-00000-of-00001.parquet")
    s.assert_three_episodes(found := read("hub"))
    assert [e.terminated for e in found.episodes] == [True, False, True]


def test_a_history_or_a_chunk_in_each_step_is_not_an_axis_of_episodes():
    found = read(npz(obs=NOISE[:, :5], actions=NOISE[:, :5, :2], dones=s.DONES))
    assert lengths(found) == s.LENGTHS and found.episodes[0].actions.shape == (8, 5, 2)


def test_stacks_of_grey_frames_are_not_taken_for_single_images():
    frames = np.random.default_rng(0).integers(255, size=(3, 10, 32, 32), dtype="u1")
    path = npz(obs=frames, actions=s.CHOICES.reshape(3, 10))
    assert "--axes episode,time" in advice_in(refusal(path))
    np.testing.assert_array_equal(steps(read(path, "--axes episode,time")).ravel(), frames.ravel())


@pytest.mark.parametrize("order", ["in turn", "shuffled"])
def test_interleaved_rows_are_grouped_by_episode(order):
    rows = list(zip(s.IDS, s.TIME, *s.STATES.T, s.CHOICES, strict=True))
    rows.sort(key=lambda row: row[1] if order == "in turn" else (row[1] > 0, row[1] and row[2]))
    s.assert_three_episodes(read(s.csv("episode,step,obs_0,obs_1,obs_2,obs_3,action", rows)))


def test_rows_of_environments_in_turn_show_in_their_next_observations():
    order = np.stack([np.arange(8), np.arange(8, 16)], 1).ravel()
    found = read(npz(obs=s.STATES[order], next_obs=s.NEXT_STATES[order], actions=s.CHOICES[order]))
    assert lengths(found) == [8, 8]
    np.testing.assert_array_equal(steps(found), s.STATES[:16])
