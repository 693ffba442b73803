import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest

import tfgail
from tests.helpers import ROOT
from tests.reaching import KINDS, demonstrations, reach, save, waiting, wrapped
from tfgail.core.demonstrations import metadata_of, with_episodes
from tfgail.data.cleaning.stage import clean

SCALES = [0.001, 1, 1000]


def flags(cleaned):
    return {row.index: row.flags for row in cleaned.report.rows if row.flags}


def test_failed_and_excluded_episodes_are_left_out_by_their_recorded_numbers(tmp_path):
    path = save(tmp_path / "d.npz", reach(episodes=8), success=[1, 0, 1, 1, 0, 1, 1, 1])
    before = Path(path).read_bytes()

    def used(**options):
        cleaned = clean(tfgail.load_demonstrations(path, **options))
        numbers = [row.index for row in cleaned.report.used]
        assert len(cleaned.demonstrations) == len(numbers)
        return numbers, " ".join(cleaned.report.findings)

    assert used()[0] == [0, 2, 3, 5, 6, 7] and "episodes 1, 4" in used()[1]
    assert used(exclude="0,5-6")[0] == [2, 3, 7]
    assert used(keep="failed") == used(keep="all") == (list(range(8)), "")
    assert used(keep="all", exclude=7)[0] == list(range(7))
    for options, cause in [
        ({"exclude": 8}, "from 0 to 7"),
        ({"exclude": "0-7"}, "none is left"),
        ({"keep": "idel"}, "'idle'"),
        ({"exclude": "0,2,3,5,6"}, "--keep failed.*--exclude 0-6"),
    ]:
        with pytest.raises(tfgail.UserError, match=cause):
            used(**options)
    assert Path(path).read_bytes() == before


def test_keeping_all_passes_every_flaw_on():
    pairs = wrapped([waiting(x, "targets", 0, 30) for x in reach(scale=90, home=2)], 360, -180)
    pairs[1][0][35, 1], pairs[2][1][:] = 32767, 0
    assert len(clean(demonstrations(pairs)).report.findings) == 3
    kept = demonstrations(pairs, keep=("all",))
    assert clean(kept).demonstrations is kept


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("reading", [32767, -9999, 15])
def test_an_impossible_reading_is_interpolated_in_a_copy(scale, reading):
    pairs = reach(scale=scale)
    right = pairs[3][0][20, 1], pairs[5][1][0, 0]
    pairs[3][0][20, 1] = pairs[5][1][0, 0] = reading * scale
    recorded = demonstrations(pairs, nested=True)
    cleaned = clean(recorded)
    assert flags(cleaned) == {3: ["impossible readings"], 5: ["impossible readings"]}
    assert "joints[1] at step 20 of episode 3" in cleaned.report.findings[0]
    episodes = cleaned.demonstrations.episodes
    found = episodes[3].observations["joints"][20, 1], episodes[5].actions["first"][0, 0]
    np.testing.assert_allclose(found, right, atol=0.06 * scale)
    assert recorded.episodes[3].observations["joints"][20, 1] == np.float32(reading * scale)
    assert episodes[4] is recorded.episodes[4]


@pytest.mark.parametrize("step", [0, -1])
def test_a_start_or_an_end_that_is_always_far_off_is_no_glitch(step):
    pairs = reach()
    for index, (observations, actions) in enumerate(pairs):
        observations[step % len(actions), 0] = 30 + index
    assert "impossible" not in str(clean(demonstrations(pairs)).report.findings)


def test_error_codes_are_mended_however_often_and_a_dead_sensor_costs_its_episode():
    pairs = reach()
    for index, (observations, _) in enumerate(pairs):
        observations[5 + index, 0] = -9999
    pairs[7][0][10:30, 0] = -9999
    cleaned = clean(demonstrations(pairs))
    assert [row.index for row in cleaned.report.rows if not row.used] == [7]
    assert min(e.observations.min() for e in cleaned.demonstrations.episodes) > -2


def test_contact_forces_heavy_tails_and_rare_flags_are_possible():
    random, pairs = np.random.default_rng(0), []
    for index, (observations, actions) in enumerate(reach(episodes=30)):
        force, flag = random.normal(0, 0.01, 40), np.zeros(40)
        force[20], flag[9] = random.uniform(20, 40), index == 3
        pairs.append((np.c_[observations, force, flag, random.standard_t(2, 40)], actions))
    assert not flags(clean(demonstrations(pairs)))


@pytest.mark.parametrize("scale", SCALES)
def test_targets_that_were_logged_as_zeros_are_left_out_or_filled_in(scale):
    pairs = reach(scale=scale, home=3)
    right = pairs[4][1][9].copy()
    pairs[0][1][:] = pairs[3][1][:] = pairs[6][1][15:] = pairs[4][1][9] = 0
    cleaned = clean(demonstrations(pairs))
    assert [row.index for row in cleaned.report.rows if not row.used] == [0, 3, 6]
    np.testing.assert_allclose(cleaned.demonstrations.episodes[2].actions[9], right, rtol=0.02)


def test_a_command_to_go_to_zero_and_a_velocity_of_zero_are_real():
    pairs = reach(home=2)
    for observations, actions in pairs[:3]:
        actions[25:] = 0
        observations[25:, :2] = observations[25, :2] * 0.7 ** np.arange(15)[:, None]
    assert all(row.used for row in clean(demonstrations(pairs)).report.rows)
    pairs = reach("velocities")
    pairs[0][1][:] = 0
    assert all(row.used for row in clean(demonstrations(pairs)).report.rows)
    pairs = [
        (np.c_[seen[1:], actions[:-1]], actions[1:].copy()) for seen, actions in reach("velocities")
    ]
    pairs[1][1][5] = 0  # A stop for one step, while the observed velocity is still high
    assert not flags(clean(demonstrations(pairs)))


@pytest.mark.parametrize(
    ("period", "start"),
    [(2 * math.pi, -math.pi), (2 * math.pi, 0), (360, -180), (360, 0), (4096, 0), (5000, -2500)],
)
def test_an_angle_is_found_with_the_arc_that_it_covers(period, start):
    scale = period / 8
    pairs = wrapped(reach(scale=scale, home=start / scale - 0.2), period, start)
    cleaned = clean(demonstrations(pairs, nested=True))
    assert not cleaned.report.findings
    found = metadata_of(cleaned.demonstrations).angles
    assert [x[:3] for x in found] == [("observations", "joints", 0), ("actions", "first", 0)]
    for angle in found:
        wanted = period, start + period - 0.2 * scale, scale, start
        np.testing.assert_allclose(angle[3:], wanted, atol=period / 50)
        assert angle[3] == pytest.approx(period, rel=0.002)


def test_a_gripper_that_slams_between_its_limits_is_no_angle():
    grip = np.r_[np.zeros(10), np.full(10, 255), np.linspace(255, 0, 20)]
    random = np.random.default_rng(0)
    pairs = [
        (x, np.c_[y, grip * np.r_[np.ones(21), random.uniform(0.9, 1, 19)]]) for x, y in reach()
    ]
    assert not metadata_of(clean(demonstrations(pairs)).demonstrations).angles


@pytest.mark.parametrize("scale", SCALES)
def test_an_action_that_is_the_state_is_reported_and_the_next_state_is_not(scale):
    pairs = reach(scale=scale)
    (finding,) = clean(demonstrations([(x, x[:, :2]) for x, _ in pairs])).report.findings
    assert "merely the state" in finding and "next step's state" in finding
    assert not flags(clean(demonstrations([(x[:-1], x[1:, :2]) for x, _ in pairs])))


@pytest.mark.parametrize("kind", KINDS)
def test_observations_logged_after_acting_are_reported_for_their_source(kind):
    pairs = reach(kind, episodes=24)
    late = [(observations[1:], actions[:-1]) for observations, actions in pairs[12:]]
    mixed = demonstrations(pairs[:12] + late, sources=(("a.npz", 12), ("b.npz", 12)))
    (finding,) = clean(mixed).report.findings
    assert "episodes 12-23 (b.npz)" in finding and "shift the actions" in finding


@pytest.mark.parametrize(("ratio", "cause"), [(math.pi / 180, "radians"), (1000, "millimetres")])
@pytest.mark.parametrize("sources", [(), (("a.npz", 12), ("b.npz", 5))])
def test_episodes_in_other_units_are_reported_and_left_as_they_are(ratio, cause, sources):
    mixed = demonstrations(reach() + reach(episodes=5, scale=ratio, seed=1), sources=sources)
    cleaned = clean(mixed)
    (finding,) = cleaned.report.findings
    assert "--exclude 12-16" in finding and cause in finding and cleaned.demonstrations is mixed
    slower = demonstrations(reach() + reach(episodes=5, steps=400, seed=1), sources=sources)
    assert not clean(slower).report.findings


def test_a_black_or_frozen_camera_is_reported_and_a_picture_of_the_goal_is_not():
    random, episodes = np.random.default_rng(0), []
    for index, (state, actions) in enumerate(reach(episodes=4)):
        wrist, top = random.integers(256, size=(2, 40, 12, 16, 3), dtype=np.uint8)
        goal = np.repeat(top[:1], 40, 0)
        wrist[7:] = wrist[6] if index == 1 else wrist[7:]
        wrist *= index != 2
        seen = {"state": state, "wrist": wrist, "top": top, "goal": goal}
        episodes.append(tfgail.Episode(seen, actions))
    (finding,) = clean(tfgail.Demonstrations(episodes)).report.findings
    assert finding.startswith(
        "wrist freezes after 7 frames of episode 1, and is black in episode 2"
    )
    assert "--exclude 1,2" in finding


def test_recordings_with_no_actions_one_step_or_text_are_passed_on():
    states = demonstrations([(observations, None) for observations, _ in reach()])
    single = demonstrations([(np.ones((1, 2)), np.ones((1, 2)))])
    text = tfgail.Demonstrations([tfgail.Episode(["a", "b", "b"], [0, 1, 1])] * 3)
    thinned = demonstrations([waiting(pair, "targets", 0, 30) for pair in reach()])
    thinned = with_episodes(thinned, (dataclasses.replace(e, stride=2) for e in thinned.episodes))
    for recorded in (states, single, text, thinned):
        assert clean(recorded).demonstrations is recorded


@pytest.mark.parametrize(
    "name",
    [
        *("cs285/expert_data_Hopper-v4.pkl", "imitation/pendulum.npz", "ilpyt/LunarLander-v2"),
        *("pusht/pusht.npz", "adroit_pen/pen_human.npz", "dapg/door-v0_demos.pickle"),
    ],
)
def test_sound_public_recordings_get_no_finding_and_no_change(name):
    if not (path := ROOT.parent / "shared" / "data" / name).exists():
        pytest.skip("The public demonstrations are not here.")
    recorded = tfgail.load_demonstrations(path)
    cleaned = clean(recorded)
    assert not cleaned.report.findings and cleaned.demonstrations.episodes == recorded.episodes


def test_each_source_keeps_its_share_of_the_samples(tmp_path):
    late = [waiting(pair, "targets", 0, 60) for pair in reach()]
    paths = save(tmp_path / "a.npz", late), save(tmp_path / "b.npz", reach(seed=1))
    cleaned = clean(tfgail.load_demonstrations(paths, demo_weights=[3, 1])).demonstrations
    shares = np.array([len(e) * e.weight for e in cleaned.episodes]).reshape(2, 12).sum(1)
    assert cleaned.num_steps == 2 * 12 * 40 and shares[0] / shares[1] == pytest.approx(3)
