"""What a recording says of each episode's success, and what a policy must not observe."""

import json
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest

from tests.data import samples as s
from tests.data.samples import advice_in, csv, npz, read, refusal
from tfgail import UserError
from tfgail.data import minari_writer
from tfgail.data.convert import convert
from tfgail.data.load import reading_lines
from tfgail.data.recording import one_episode

BASICS = {"obs": s.STATES, "actions": s.CHOICES, "dones": s.DONES}
REACHED = s.DONES & (s.IDS != 1)


def outcomes(demonstrations):
    return [episode.success for episode in demonstrations.episodes]


def attributes():
    with h5py.File("d.h5", "w") as file:
        for index in range(3):
            group = file.create_group(f"data/demo_{index}")
            group.update(obs=s.by_episode(s.STATES)[index], actions=s.by_episode(s.CHOICES)[index])
            group.attrs["success"] = index != 1
    return "d.h5"


def last_infos():
    steps = zip(s.STATES.tolist(), s.CHOICES.tolist(), s.DONES.tolist(), REACHED, strict=True)
    lines = [
        {"obs": x, "action": a, "done": done, "info": {"is_success": bool(won)} if done else {}}
        for x, a, done, won in steps
    ]
    Path("d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return "d.jsonl"


def words():
    said = np.where(s.DONES, np.where(REACHED, "success", "failed"), "")
    rows = zip(*s.STATES.T, s.CHOICES, s.DONES, said, strict=True)
    return csv("obs_0,obs_1,obs_2,obs_3,action,done,Success", rows)


@pytest.mark.parametrize(
    "write",
    [
        lambda: npz(**BASICS, success=REACHED),
        lambda: npz(**BASICS, is_success=[1, 0, 1]),
        lambda: npz(**BASICS, failed=s.IDS == 1),
        lambda: npz(**BASICS, infos=s.objects([{"is_success": x} for x in REACHED])),
        attributes,
        last_infos,
        words,
    ],
)
def test_success_is_read_and_survives_conversion(write):
    found = read(write())
    assert s.lengths(found) == s.LENGTHS and outcomes(found) == [True, False, True]
    for name in ("copy.npz", "copy"):
        convert(found, Path(name))
        assert outcomes(read(name)) == [True, False, True]


def test_an_end_without_a_flag_stays_unmarked_in_a_folder_and_in_a_copy():
    for index in range(3):
        npz(f"{index}.npz", obs=s.STATES[index == s.IDS], actions=s.CHOICES[index == s.IDS])
    convert(found := read("?.npz"), Path("copy.npz"))
    convert(found, Path("copy"))
    for each in (found, read("copy.npz"), read("copy")):
        assert [(e.truncated, e.end_is_marked) for e in each.episodes] == [(True, False)] * 3


def test_episodes_have_the_names_that_their_file_gives():
    assert [e.name for e in read(attributes()).episodes] == ["demo_0", "demo_1", "demo_2"]


def test_a_simulators_test_that_most_episodes_miss_is_no_verdict():
    path = npz(**BASICS, **{"infos/success": s.DONES & (s.IDS == 1)})
    found = read(path)
    assert outcomes(found) == [None] * 3
    (flag,) = (x for x in advice_in(" ".join(reading_lines(found))) if "success" in x)
    assert outcomes(read(path, flag.rstrip(");"))) == [False, True, False]
    assert outcomes(read(npz(**BASICS, success=[0, 1, 0]))) == [False, True, False]


def test_a_score_is_not_taken_for_success(caplog):
    path = npz(**BASICS, success=[0.9, 0.2, 1.0])
    assert outcomes(read(path)) == [None] * 3 and "must be true or false" in caplog.text
    assert "holds 0.9" in refusal(path, "--column success=success")


@pytest.mark.parametrize("key", ["is_success", "timestamp", "state_is_pad", "datagen_info/pose"])
def test_bookkeeping_is_observed_only_if_it_is_named(key):
    arrays = {"obs/state": s.STATES, f"obs/{key}": REACHED, "actions": s.CHOICES, "dones": s.DONES}
    for flag in ("", "--column observations=obs"):
        seen = read(npz(**arrays), flag).episodes[0].observations
        assert isinstance(seen, np.ndarray) or list(seen) == ["state"]
    found = read("d.npz", f"--column observations=obs/state,obs/{key}")
    assert len(found.episodes[0].observations) == 2
    spec = dict.fromkeys(["state", key.partition("/")[0]], np.zeros(1))
    assert read("d.npz", observation_spec=spec).episodes[0].observations.keys() == spec.keys()


class Counting:
    """Pushes left for the first three steps of an episode, and then right."""

    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return int(self.steps > 3)

    def act(self, observation):
        return self(observation)


counting = Counting()


@pytest.mark.parametrize("name", ["Counting", "counting", "counting.act"])
def test_record_resets_a_stateful_expert(command, name):
    expert = f"--expert=tests.data.test_outcomes:{name}"
    command("demos", "record", "set", "--env=CartPole-v1", expert, "--episodes=2")
    assert [e.actions[:5].tolist() for e in read("set").episodes] == [[0, 0, 0, 1, 1]] * 2


def test_an_episode_succeeds_if_any_step_does():
    def played(*verdicts):
        said = iter(verdicts)
        env = gymnasium.make("CartPole-v1")
        return one_episode(env, lambda _: lambda _: 0, 0, 3, lambda *_: next(said)).success

    assert played(False, True, False) is True and played(None, False, None) is False
    assert played(None, None, None) is None


@pytest.mark.parametrize("name", ["data/main_data.hdf5", "data/metadata.json", "data"])
def test_recording_leaves_another_programs_files_alone(name):
    (path := Path("set", name)).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(UserError, match="another folder"), minari_writer.writing(Path("set"), {}):
        pass
    assert path.read_text() == "mine"
