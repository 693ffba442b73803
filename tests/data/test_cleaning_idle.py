import dataclasses

import numpy as np
import pytest

import tfgail
from tests.reaching import KINDS, demonstrations, reach, waiting
from tfgail.core.frames import Frames
from tfgail.data.cleaning.stage import clean

SETTINGS = [{}, {"scale": 0.001}, {"scale": 500, "steps": 400}]


def dropped(pairs, **options):
    return [row.idle for row in clean(demonstrations(pairs, **options)).report.rows]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_an_idle_start_is_dropped_and_a_clean_recording_is_untouched(kind, setting):
    pairs, steps = reach(kind, **setting), setting.get("steps", 40)
    sound = demonstrations(pairs)
    assert clean(sound).demonstrations is sound and not clean(sound).report.findings

    waits = [steps // 2 + 3 * index for index in range(len(pairs))]
    late = [waiting(pair, kind, 0, wait) for pair, wait in zip(pairs, waits, strict=True)]
    cleaned = clean(demonstrations(late, nested=steps == 40))
    (finding,) = cleaned.report.findings
    assert "idle" in finding and "episodes 0-11" in finding
    assert [row.idle for row in cleaned.report.rows] == [[(0, wait)] for wait in waits]
    assert cleaned.demonstrations.num_steps == sound.num_steps


@pytest.mark.parametrize("kind", KINDS)
def test_pauses_are_dropped_through_tremor_and_the_rest_joins_up(kind):
    pairs = reach(kind)
    tremor = {"targets": 0.002, "velocities": 0.0005, "keys": 0}[kind]
    paused = [waiting(x, kind, 4 + i, 15 + 2 * i, tremor) for i, x in enumerate(pairs)]
    cleaned = clean(demonstrations(paused)).demonstrations
    for episode, (observations, actions) in zip(cleaned.episodes, pairs, strict=True):
        np.testing.assert_allclose(episode.observations, observations, atol=1e-6)
        np.testing.assert_allclose(episode.actions, actions, atol=1e-6)


def test_the_rest_at_the_end_stays():
    pairs = [waiting(pair, "velocities", 39, 60) for pair in reach("velocities")]
    assert not any(dropped([(seen[:-1], actions[:-1]) for seen, actions in pairs]))


def with_column(pair, field, values):
    return tuple(np.c_[x, values] if i == field else x for i, x in enumerate(pair))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cooking", [10, 200])
def test_waiting_for_a_timer_stays_and_dawdling_after_it_goes(kind, cooking):
    pairs = []
    for index, pair in enumerate(reach(kind)):
        pair = waiting(pair, kind, 10, cooking + 40 * (index < 4))
        pairs.append(with_column(pair, 0, ((np.arange(len(pair[0])) - 10) / cooking).clip(0, 1)))
    assert dropped(pairs) == [[(10 + cooking, 50 + cooking)]] * 4 + [[]] * 8


@pytest.mark.parametrize("kind", KINDS)
def test_waiting_for_a_signal_stays_even_at_the_start(kind):
    pairs = []
    for index, pair in enumerate(reach(kind)):
        pair = waiting(pair, kind, 0, 20 + index)
        pairs.append(with_column(pair, 0, np.arange(len(pair[0])) >= 20 + index))
    assert not any(dropped(pairs))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["held", "pulse", "ramp"])
def test_the_wait_for_a_gripper_that_is_not_observed_stays(kind, command):
    pairs = []
    for index, pair in enumerate(reach(kind)):
        closing, paused = 8 + index % 3, 25 * (index < 3)
        pair = waiting(waiting(pair, kind, 12, closing), kind, 5, paused)
        time = np.arange(len(pair[0])) - 12 - paused
        grip = {"held": time >= 0, "pulse": time == 0}.get(command)
        if grip is None and kind != "keys":
            grip = ((time + 1) / 2).clip(0, 1) + np.random.default_rng(index).normal(
                0, 1e-3, len(time)
            )
        pairs.append(with_column(pair, 1, time >= 0 if grip is None else grip))
    assert dropped(pairs) == [[(5, 30)]] * 3 + [[]] * 9


def test_a_dwell_that_every_episode_has_at_its_turning_point_stays():
    pairs = []
    for index, (seen, actions) in enumerate(reach("velocities")):
        there_and_back = np.r_[seen[:16], seen[14::-1]], np.r_[actions[:15], -actions[15::-1]]
        pairs.append(waiting(there_and_back, "velocities", 15, 12 + index % 4))
    assert not any(dropped(pairs))


def test_a_steady_push_against_a_wall_is_not_idle():
    pairs = reach("velocities")
    for index in range(4):
        pairs[index] = _, actions = waiting(pairs[index], "velocities", 10, 30)
        actions[10:40] = actions[9]
    assert not any(dropped(pairs))


def test_single_idle_steps_go_where_the_world_is_exact_and_a_counted_wait_stays():
    def game(actions):
        position = np.cumsum([0, *(action == 1 for action in actions[:-1])])
        return np.eye(8)[position], np.array(actions)

    taps = [game([1, 0, 1, 1, 0, 0, 1, 2]), game([1, 1, 0, 0, 0, 1, 0, 1, 2])]
    assert dropped(taps * 3) == [[(1, 2), (4, 6)], [(2, 5), (6, 7)]] * 3
    assert not any(dropped([game([1, 0, 0, 0, 0, 1, 1])] * 6))


def test_returns_ends_and_the_first_and_final_observations_survive():
    episodes = []
    for pair in reach():
        seen, actions = waiting(pair, "targets", 0, 60)
        seen[0, 0] += 0.003
        episodes.append(
            tfgail.Episode(np.r_[seen, seen[-1:]], actions, rewards=np.ones(100), terminated=True)
        )
    cleaned = clean(tfgail.Demonstrations(episodes), time_limit=100).demonstrations
    for before, after in zip(episodes, cleaned.episodes, strict=True):
        assert (len(after), after.rewards.sum(), after.truncated) == (40, 100, True)
        np.testing.assert_array_equal(after.observations[[0, -1]], before.observations[[0, -1]])


@pytest.mark.parametrize("has_state", [True, False])
def test_cameras_are_consulted_but_hardly_decoded(has_state):
    decoded, episodes = [], []
    for index, pair in enumerate(reach(episodes=4)):
        seen, actions = waiting(pair, "targets", 0, 200)
        video = np.full((len(seen), 16, 16, 3), 100, np.uint8)
        video[:, :8] = (100 + 50 * seen[:, :1, None, None] + 20 * seen[:, 1:2, None, None]).round()
        if index == 0:  # Only the camera shows that the kettle is heating up.
            video[:, 12:] = np.minimum(np.arange(len(seen)), 200)[:, None, None, None]

        def read(start, stop, video=video):
            decoded.append(stop - start)
            return video[start:stop]

        observations = {"eye": Frames(video.shape, read)} | ({"state": seen} if has_state else {})
        episodes.append(tfgail.Episode(observations, actions))
    cleaned = clean(tfgail.Demonstrations(episodes))
    assert [row.idle for row in cleaned.report.rows] == [[]] + [[(0, 200)]] * 3
    assert len(cleaned.report.findings) == 1 and sum(decoded) < 0.2 * 4 * 240
    shortened = cleaned.demonstrations.episodes[1].observations["eye"]
    assert isinstance(shortened, Frames)
    np.testing.assert_array_equal(shortened, episodes[1].observations["eye"][200:])


def test_an_episode_in_which_the_operator_never_starts_is_left_out():
    late = demonstrations([waiting(pair, "targets", 0, 30) for pair in reach()]).episodes
    never = dataclasses.replace(
        late[0], observations=late[0].observations[:30], actions=late[0].actions[:30]
    )
    rows = clean(tfgail.Demonstrations([never, *late])).report.rows
    assert [row.used for row in rows] == [False] + [True] * 12 and rows[0].flags == ["all idle"]


@pytest.mark.parametrize("side", [7, 16])
def test_a_walk_through_a_grid_of_small_codes_is_not_idle(side):
    episodes = []
    for length in (4, 5, 6, 4, 5, 6):
        grid = np.ones((length + 2, side, side, 3), np.uint8)
        grid[np.arange(length + 1), np.arange(length + 1), 0, 0] = 2
        episodes.append(tfgail.Episode(grid, [2] * length + [0, 1]))
    assert not any(row.idle for row in clean(tfgail.Demonstrations(episodes)).report.rows)
