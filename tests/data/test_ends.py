"""Where episodes end, and how."""

import json

import numpy as np
import pytest

from tests.data import samples as s
from tests.data.samples import advice_in, lengths, npz, read, refusal
from tfgail import Demonstrations, Episode
from tfgail.data.terminations import relabel_time_limits, without_accidental_terminations

PAIRS = {"observations": s.STATES, "actions": s.CHOICES}


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_ends": s.DONES},
        {"episode_ends": [8, 20, 30]},
        {"episode_ends": [7, 19, 29]},
        {"episode_starts": [0, 8, 20]},
        {"episode_starts": s.TIME == 0},
        {"traj_lengths": s.LENGTHS},
        {"episode_id": s.IDS + 40},
        {"timestep": s.TIME},
        {"not_done": 1.0 - s.DONES[:, None]},
        {"next_observations": s.NEXT_STATES, "terminals": np.arange(30) == 29},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_each_kind_of_mark_gives_the_same_episodes(marks):
    s.assert_three_episodes(read(npz(**PAIRS, **marks)))


def test_terminals_that_stay_true_at_the_goal_end_one_episode():
    time = np.arange(30) % 15
    found = read(npz(**PAIRS, terminals=time >= 10, timeouts=time == 14))
    assert lengths(found) == [15, 15]
    path = npz(**PAIRS, terminals=time >= 10)
    readings = [lengths(read(path, flag)) for flag in advice_in(refusal(path))]
    assert readings == [[11, 1, 1, 1, 1] * 2, [15, 15]]


def test_dones_that_mark_the_first_step_are_refused_with_both_readings():
    path = npz(**PAIRS, dones=s.TIME == 0)
    readings = [lengths(read(path, flag)) for flag in advice_in(refusal(path))]
    assert readings == [s.LENGTHS, [1, 8, 12, 9]]


def test_ids_that_come_again_are_refused_with_both_readings():
    path = npz(**PAIRS, episode=s.IDS % 2)
    assert [lengths(read(path, x)) for x in advice_in(refusal(path))] == [[18, 12], s.LENGTHS]


def test_an_episode_goes_on_across_files_only_if_its_id_and_steps_do(tmp_path):
    rows = list(zip(s.IDS, s.TIME, *s.STATES.T, s.CHOICES, strict=True))
    header = "episode,step,obs_0,obs_1,obs_2,obs_3,action"
    for index, part in enumerate((rows[:5], rows[5:15], rows[15:])):
        s.csv(header, part, f"part{index}.csv")
    s.assert_three_episodes(read("part*.csv"))
    for index in range(3):
        s.csv(header, [(0, *row[1:]) for row in rows if row[0] == index], f"own{index}.csv")
    s.assert_three_episodes(read("own*.csv"))


def test_a_last_row_without_an_action_is_the_final_observation(caplog):
    rows = [
        (index, *state, action)
        for index, (path, actions) in enumerate(zip(s.PATHS, s.by_episode(s.CHOICES), strict=True))
        for state, action in zip(path, [*actions, ""], strict=True)
    ]
    header = "episode,obs_0,obs_1,obs_2,obs_3,action"
    s.assert_three_episodes(found := read(s.csv(header, rows)))
    np.testing.assert_array_equal(found.episodes[1].observations, s.PATHS[1])
    assert "read as the final observation" in caplog.text
    assert "an earlier episode's is empty" in refusal(s.csv(header, rows[:-1]))
    assert "NaN or infinity at step 12" in refusal(s.csv(header, rows[:8] + rows[9:]))


def test_unmarked_ends_are_named_as_such_and_the_advice_marks_them(command):
    path = npz(
        obs=np.tile(s.STATES, (20, 1)), actions=np.tile(s.CHOICES, 20), over=np.tile(s.DONES, 20)
    )
    inspect = ("demos", "inspect", path, "--env=CartPole-v1", "--json")
    (finding,) = (x for x in json.loads(command(*inspect))["findings"] if "unmarked" in x)
    assert "max_episode_steps" not in command(*inspect)
    named, fixed = advice_in(finding)
    assert lengths(read(path, named.replace("NAME", "over"))) == s.LENGTHS * 20
    assert lengths(read(path, fixed)) == [500, 100]


def ending(sizes, limit, given=""):
    episodes = [
        Episode(np.zeros(n), np.zeros(n), terminated=n < limit, truncated=True) for n in sizes
    ]
    return read(Demonstrations(episodes), given)


def test_ten_goals_and_one_timeout_keep_the_goals(caplog):
    assert len(without_accidental_terminations(ending([*[95] * 10, 100], 100))) == 11
    (switch,) = advice_in(caplog.text)
    told = ending([*[95] * 10, 100], 100, switch)
    assert lengths(without_accidental_terminations(told)) == [100]


def test_goals_that_come_well_before_the_limit_need_no_notice(caplog):
    assert len(without_accidental_terminations(ending([*[50] * 10, 100], 100))) == 11
    assert not caplog.text


def test_a_guess_that_terminations_are_failures_is_announced_with_its_switch(caplog):
    assert lengths(without_accidental_terminations(ending([100, 100, 80], 100))) == [100, 100]
    (switch,) = advice_in(caplog.text)
    assert len(without_accidental_terminations(ending([100, 100, 80], 100, switch))) == 3


def test_a_guess_at_the_time_limit_is_announced_with_its_switch(caplog):
    def terminated(given=""):
        found = relabel_time_limits(ending([100, 100, 80], 999, given), None)
        return [episode.terminated for episode in found.episodes]

    assert terminated() == [False, False, True]
    (switch,) = advice_in(caplog.text)
    assert terminated(switch) == [True] * 3
    assert terminated("--recorded_time_limit 80") == [True, True, False]
