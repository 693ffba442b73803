"""Which columns take which role, and what their cells stand for."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.data import samples as s
from tests.data.samples import advice_in, csv, lengths, npz, read, refusal, steps
from tfgail.data.infer import infer_specs

ROWS = list(zip(s.IDS, *s.STATES.T, s.CHOICES, strict=True))


def following_advice(source):
    return read(source, " ".join(advice_in(refusal(source))))


def test_numbered_columns_go_by_number_in_every_file():
    Path("logs").mkdir()
    for name, order in (("a", sorted(range(12), key=str)), ("b", range(11, -1, -1))):
        csv(
            ",".join([*(f"obs_{i}" for i in order), "action"]),
            [[*order, 0.5]] * 3,
            f"logs/{name}.csv",
        )
    assert steps(read("logs")).tolist() == [list(range(12))] * 6


def test_named_columns_keep_the_first_files_order():
    csv("obs.x,obs.y,action", [(1, 2, 0.5)] * 2, "a.csv")
    csv("action,obs.y,obs.x", [(0.5, 2, 1)] * 2, "b.csv")
    assert steps(read("*.csv")).tolist() == [[1, 2]] * 4


def test_a_header_of_numbers_is_not_a_step():
    found = following_advice(csv("0,1,2,3,4", [row[1:] for row in ROWS]))
    np.testing.assert_array_equal(steps(found), s.STATES)
    path = csv("0,1,2", [(3, 1, 0), (2, 2, 1)])
    columns = " --column observations=0:2 --column actions=2"
    assert [read(path, x + columns).num_steps for x in advice_in(refusal(path))] == [2, 3]


@pytest.mark.parametrize(
    "header",
    ["episode,obs_x,obs_y,obs_z,obs_w,action", "Episode,Cart Position,v,angle (rad),w,Steering"],
)
def test_the_advice_for_unusual_names_is_right(header):
    s.assert_three_episodes(following_advice(csv(header, ROWS)))


def test_units_in_names_change_nothing():
    s.assert_three_episodes(read(csv("episode,obs_0 (m),obs_1 [m/s],obs_2,obs_3,action (N)", ROWS)))


@pytest.mark.parametrize(
    ("header", "field", "width"),
    [
        ("episode,obs_0,obs_1,obs_2,obs_x,action", "observations", 4),
        ("episode,obs_0,obs_1,obs_2,brake,action", "actions", 2),
    ],
)
def test_a_column_that_looks_needed_is_not_left_out_in_silence(caplog, header, field, width):
    read(path := csv(header, ROWS))
    (flag,) = advice_in(caplog.text)
    assert steps(read(path, flag), field).shape == (30, width)


@pytest.mark.parametrize("names", [("lander_states", "lander_actions"), ("X", "y")])
def test_a_file_for_each_role(names):
    Path("two").mkdir()
    states = np.hstack([s.STATES, s.NEXT_STATES])[:12]
    for name, values in zip(names, (states, s.FORCES[:12]), strict=True):
        np.savetxt(f"two/{name}.dat", values)
    found = following_advice("two") if names[0] == "X" else read("two")
    np.testing.assert_array_equal(steps(found), states)
    np.testing.assert_array_equal(steps(found, "actions"), s.FORCES[:12])


def test_the_names_of_openais_baselines():
    stacked = {"obs": s.STATES.reshape(3, 10, 4), "acs": s.FORCES.reshape(3, 10, 2)}
    found = read(npz(**stacked, rews=np.ones((3, 10)), ep_rets=[10] * 3))
    assert lengths(found) == [10] * 3
    np.testing.assert_array_equal(steps(found, "actions"), s.FORCES)
    ragged = {k: s.objects(s.by_episode(x)) for k, x in (("obs", s.STATES), ("acs", s.CHOICES))}
    s.assert_three_episodes(read(npz(**ragged)))


def test_a_folder_for_each_episode():
    for name, path, actions in zip((2, 9, 10), s.PATHS, s.by_episode(s.CHOICES), strict=True):
        Path(f"runs/run_{name}").mkdir(parents=True)
        npz(f"runs/run_{name}/steps.npz", observations=path, actions=actions)
    s.assert_three_episodes(read("runs"))


@pytest.mark.parametrize(
    "printed",
    [
        lambda x: x.tolist(),
        lambda x: tuple(x.tolist()),
        lambda x: np.array2string(x, 30, floatmode="unique"),
        lambda x: f"tensor({x.tolist()})",
    ],
)
def test_vectors_in_cells(printed):
    rows = [(i, f'"{printed(x)}"', a) for i, x, a in zip(s.IDS, s.STATES, s.CHOICES, strict=True)]
    s.assert_three_episodes(read(csv("episode,state,action", rows)))


def test_a_line_of_printed_arrays_for_each_role():
    states, actions = np.arange(54).reshape(6, 9) / 4, np.arange(18).reshape(6, 3) / 2
    lines = [[f'"{np.array2string(x, 30)}"' for x in values] for values in (states, actions)]
    found = read(csv("", lines))
    assert steps(found).tolist() == states.tolist()
    assert steps(found, "actions").tolist() == actions.tolist()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[0. 1. ... 9.]", "cut short with '...'"),
        ("s/0.npy", "file names"),
        ("5 m", "without units"),
    ],
)
def test_text_that_is_not_words_is_never_learned_from(cell, message):
    assert message in refusal(csv("state,action", [(cell, 1), (cell, 0)]))


def test_thousands_separators_are_read_or_asked_about():
    cells = [950, '"1,470"', '"2,622"']
    found = read(csv("obs_0,obs_1,action", [(x, 0.1, 0.5) for x in cells]))
    assert steps(found)[:, 0].tolist() == [950, 1470, 2622]
    path = csv("obs,action", [(x, 1) for x in cells])
    readings = [steps(read(path, flag))[1] for flag in advice_in(refusal(path))]
    assert readings == pytest.approx([1470, 1.47])


def test_whole_amounts_are_announced_as_choices_and_a_flag_makes_them_continuous(command, caplog):
    path = npz(obs=s.STATES, actions=np.linspace(0, 222, 30).astype("i4")[:, None], dones=s.DONES)
    assert infer_specs(read(path))[1].maximum == 222 and "among 223 values" in caplog.text
    (flag,) = advice_in(caplog.text)
    spec = infer_specs(read(path, flag))[1]
    assert (spec.dtype, spec.shape, spec.maximum) == (np.float32, (1,), 222)
    assert "discrete, with 223 choices" in command("demos", "inspect", path)
    assert "Action type:  continuous" in command("demos", "inspect", path, *flag.split())


def test_whole_floats_are_choices_if_the_user_says_so():
    path = npz(obs=s.STATES, actions=s.CHOICES * 40.0, dones=s.DONES)
    assert infer_specs(read(path))[1].dtype == np.float32
    assert infer_specs(read(path, "--action_type discrete"))[1].dtype == np.int64
    assert "needs whole numbers" in refusal(
        npz(obs=s.STATES, actions=s.FORCES), "--action_type discrete"
    )


def test_words_are_categories(command, caplog):
    words = [("Yes", "no", " NO", "maybe")[t % 4] for t in range(30)]
    path = csv(
        "episode,obs_0,obs_1,obs_2,obs_3,action",
        [(*x[:-1], w) for x, w in zip(ROWS, words, strict=True)],
    )
    found = read(path)
    assert found.action_names == ("maybe", "no", "Yes") and "1 = no" in caplog.text
    assert steps(found, "actions")[:4].tolist() == [2, 1, 1, 0]
    found = read(path, "--action_names yes,no,maybe,never")
    assert steps(found, "actions")[:4].tolist() == [0, 1, 1, 2]
    assert infer_specs(found)[1].maximum == 3
    assert "'maybe', which --action_names lacks" in refusal(path, "--action_names yes,no")
    facts = json.loads(command("demos", "inspect", path, "--json"))
    assert facts["action_names"] == ["maybe", "no", "Yes"]


def test_words_need_their_order_in_an_environment(command):
    rows = [(*row[:-1], ("west", "east")[row[-1]]) for row in ROWS]
    path = csv("episode,obs_0,obs_1,obs_2,obs_3,action", rows)
    inspect = ("demos", "inspect", path, "--env=CartPole-v1")
    assert "--action_names east,west" in command(*inspect, status=2)
    assert "CartPole-v1: fits" in command(*inspect, "--action_names=west,east")
    s.assert_three_episodes(read(path, "--action_names west,east"))


def test_numbers_can_be_given_their_words():
    path = npz(obs=s.STATES, actions=s.CHOICES, dones=s.DONES)
    assert read(path, "--action_names left,right").action_names == ("left", "right")
    assert "it has the action 1" in refusal(path, "--action_names left")


def test_inspect_and_train_say_how_the_data_was_read(command, caplog):
    path = npz(obs=s.STATES, acts=s.CHOICES, dones=s.DONES, noise=s.FORCES)
    said = command("demos", "inspect", path)
    with caplog.at_level("INFO", "tfgail"):
        command("train", "--gin_file=bc.gin", "--demos", path, "--steps=1")
    for text in (said, caplog.text):
        assert "observations = obs; actions = acts; terminals = dones" in text
        assert "Left out:     noise" in text and "Cut by:       terminals" in text
