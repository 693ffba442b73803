import pickle

import numpy as np
import pytest

from tests.helpers import DISCRETE, STEP_SPEC
from tfgail import BCAgent, UserError, load_demonstrations

OBSERVATIONS = np.arange(10, dtype=np.float32).reshape(5, 2)
CLEAN = {
    "observations": OBSERVATIONS,
    "actions": np.array([0, 1, 2, 1, 0]),
    "rewards": np.array([1.0, 2, 3, 4, 5]),
    "terminals": np.array([0, 1, 0, 0, 0], bool),
    "timeouts": np.array([0, 0, 0, 0, 1], bool),
}


@pytest.fixture
def load(tmp_path):
    def save_and_load(arrays):
        np.savez(tmp_path / "démos 1.npz", **{k: v for k, v in arrays.items() if v is not None})
        return load_demonstrations(tmp_path / "démos 1.npz")

    return save_and_load


@pytest.mark.parametrize(
    "arrays",
    [
        CLEAN,
        {name.title(): values for name, values in CLEAN.items()},
        {name: values.reshape(5, -1) for name, values in CLEAN.items()},
        CLEAN
        | {"observations": OBSERVATIONS.astype(">f8"), "actions": CLEAN["actions"].astype("u1")},
        CLEAN | {"terminals": None, "dones": CLEAN["terminals"] * 1.0},
        CLEAN | {"infos": np.array([{}] * 5)},
    ],
)
def test_flat_files_as_people_save_them_read_alike(load, arrays):
    first, second = load(arrays).episodes
    np.testing.assert_array_equal(first.observations, OBSERVATIONS[:2], strict=True)
    np.testing.assert_array_equal(second.actions, np.array([2, 1, 0]), strict=True)
    np.testing.assert_array_equal(second.rewards, [3, 4, 5])
    assert [(e.terminated, e.truncated) for e in (first, second)] == [(True, False), (False, True)]


def test_final_observations_come_from_either_layout(load):
    interleaved = np.insert(OBSERVATIONS, [2, 5], OBSERVATIONS[[1, 4]] + 100, axis=0)
    for extra in ({"next_observations": OBSERVATIONS + 100}, {"observations": interleaved}):
        episodes = load(CLEAN | extra).episodes
        assert [e.observations[:, 0].tolist() for e in episodes] == [[0, 2, 102], [4, 6, 8, 108]]


def test_missing_marks_lose_no_step(load, caplog):
    cut = load(CLEAN | {"timeouts": None})
    assert (cut.num_steps, cut.return_mean) == (5, 3)
    assert "stops after 3 steps" in caplog.text
    unmarked = load(CLEAN | {"timeouts": None, "terminals": None})
    assert (len(unmarked), unmarked.num_steps, unmarked.return_mean) == (1, 5, None)
    assert "mark no episode ends" in caplog.text


def test_a_file_without_actions_opens_and_points_to_state_only(load):
    demonstrations = load(CLEAN | {"actions": None})
    assert [len(episode) for episode in demonstrations.episodes] == [2, 3]
    with pytest.raises(UserError, match=r"state_only\.gin"):
        BCAgent(STEP_SPEC, DISCRETE, demonstrations=demonstrations)


def test_imitations_layout(load):
    arrays = {"obs": OBSERVATIONS, "acts": [0, 1, 2], "indices": [1], "terminal": [True, False]}
    first, second = load(arrays).episodes
    assert first.observations[:, 0].tolist() == [0, 2] and first.terminated
    assert second.observations[:, 0].tolist() == [4, 6, 8] and second.truncated


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_episodes_in_every_protocol(tmp_path, protocol):
    episode = {
        "observation": np.asfortranarray(OBSERVATIONS),
        "action": [np.int64(a) for a in CLEAN["actions"]],
        "reward": CLEAN["rewards"].astype(">f8"),
        "terminal": np.eye(5)[4],
        "notes": np.array([{"by": "script"}, None]),
    }
    (tmp_path / "no extension").write_bytes(pickle.dumps([episode], protocol))
    demonstrations = load_demonstrations(tmp_path / "no extension")
    np.testing.assert_array_equal(demonstrations.episodes[0].observations, OBSERVATIONS)
    assert demonstrations.episodes[0].actions.tolist() == [0, 1, 2, 1, 0]
    assert demonstrations.episodes[0].terminated and demonstrations.return_mean == 15


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": None}, "no 'observations'; it holds 'actions', 'rewards'"),
        ({"rewards": np.zeros(4)}, "4 rewards for 5 actions"),
        ({"observations": np.zeros((6, 2))}, "6 observations for 5 actions in 2 episodes"),
        ({"terminals": np.arange(5)}, "terminals must be one true or false"),
        (
            {"rewards": [0, 0, 0, np.inf, 0]},
            "episode 1: its rewards hold NaN or infinity at step 1",
        ),
        ({"actions": np.array([None] * 5)}, "actions are not an array of numbers"),
        ({"Actions": np.zeros(5)}, "both 'actions' and 'Actions'"),
    ],
)
def test_faulty_arrays_are_named(load, change, message):
    with pytest.raises(UserError, match=message):
        load(CLEAN | change)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "it is empty"),
        (b"hello", "format is unknown"),
        (b"PK\x03\x04 and no more", "damaged or cut short"),
        (pickle.dumps([CLEAN])[:-40], "damaged or cut short"),
        (pickle.dumps([]), "no episodes"),
        (pickle.dumps([1]), "episode 0: it is a int"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_faulty_files_are_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "demos").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_demonstrations(tmp_path / "demos")
