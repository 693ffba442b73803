"""Names, units and rates: how they are read, and how sources are brought to agree."""

import json
import stat
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from tests.data import samples as s
from tests.data.samples import advice_in, csv, lengths, npz, read, refusal, steps
from tfgail import UserError
from tfgail.core.demonstrations import metadata_of
from tfgail.data.convert import convert
from tfgail.data.load import matched_to_policy

ROWS = np.column_stack([s.STATES[:, :2], s.FORCES, s.DONES]).astype(float)
HEADER = "obs.x (m),obs.turn (rad/s),action.steer,action.gas,done"


def table(name, header=HEADER, order=range(5), scale=1):
    Path(name).parent.mkdir(exist_ok=True)
    return csv(header, (ROWS * scale)[:, list(order)], name)


def assert_twice(found):
    np.testing.assert_allclose(steps(found), np.tile(ROWS[:, :2], (2, 1)), rtol=1e-5)
    np.testing.assert_allclose(steps(found, "actions"), np.tile(s.FORCES, (2, 1)))


@pytest.mark.parametrize("source", [["logs/a.csv", "logs/b.csv"], "logs"])
def test_columns_are_joined_by_name_and_in_one_unit(source):
    table("logs/a.csv")
    header = "obs.Turn [°/sec],obs.x (MM),action.gas,action.steer,done"
    table("logs/b.csv", header, [1, 0, 3, 2, 4], [1000, 180 / np.pi, 1, 1, 1])
    assert_twice(found := read(source))
    metadata = metadata_of(found)
    assert metadata.observation_elements == {"": ["x", "turn"]}
    assert metadata.observation_units == {"": ["m", "rad/s"]}
    assert metadata.action_elements == {"": ["steer", "gas"]}


@pytest.mark.parametrize(
    "header",
    [
        "obs.x_cm,obs.turn,action.steer,action.gas,done",
        "obs.x,obs.turn,action.steer,action.gas,done\ncm,rad/s,-,-,-",
    ],
    ids=["suffix", "row"],
)
def test_a_unit_may_be_a_suffix_or_a_row(header):
    assert_twice(read([table("a.csv"), table("b.csv", header, scale=[100, 1, 1, 1, 1])]))


def test_other_names_and_unknown_units_are_refused():
    other = table("b.csv", HEADER.replace("gas", "brake"))
    message = refusal([table("a.csv"), other])
    assert "[steer, brake]" in message and "[steer, gas]" in message
    assert_twice(read(["a.csv", other], advice_in(message)[0].replace("NAMES", "action")))
    shifted = table("c.csv", HEADER.replace("steer,action.gas", "gas,action.brake"))
    assert "same names" in refusal(["a.csv", shifted], "--column actions=action")
    ticks = table("d.csv", HEADER.replace("(m)", "(ticks)"))
    assert "x of its observations is in ticks, and in m in a.csv" in refusal(["a.csv", ticks])


def test_names_units_and_rates_come_from_arrays_and_attributes():
    names, arrays = ["gas", "steer"], {"obs": s.STATES, "actions": s.FORCES, "dones": s.DONES}
    npz(**arrays, action_names=names, action_units=["N", "deg"], fps=20)
    with h5py.File(s.hdf5("d.h5", arrays, dt=0.05), "a") as file:
        file["actions"].attrs.update(names=names, units=["N", "deg"])
    zarr.save_group("d.zarr", **arrays)
    zarr.open("d.zarr").attrs["control_freq"] = 20
    zarr.open("d.zarr")["actions"].attrs.update(columns=names, units=["N", "degrees"])
    convert(read("d.npz"), Path("copy.npz"))
    convert(read("d.npz"), Path("copy"))
    for path in ("d.npz", "d.h5", "d.zarr", "copy.npz", "copy"):
        metadata = metadata_of(read(path))
        assert metadata.action_elements == {"": names}, path
        assert metadata.action_units == {"": ["N", "deg"]} and metadata.rate == 20


def test_demonstrations_are_brought_to_a_policys_order_units_and_rate():
    policy = vars(metadata_of(read(table("a.csv"))))
    header = "obs.turn (rad/s),obs.x (cm),action.gas,action.steer,done"
    found = read(table("b.csv", header, [1, 0, 3, 2, 4], [100, 1, 1, 1, 1]))
    matched = matched_to_policy(found, policy, {})
    np.testing.assert_allclose(steps(matched), ROWS[:, :2], rtol=1e-5)
    np.testing.assert_array_equal(steps(matched, "actions"), s.FORCES)
    with pytest.raises(UserError, match=r"those of the policy are \[steer, brake\]"):
        matched_to_policy(found, {"action_elements": {"": ["steer", "brake"]}}, {})
    assert lengths(matched_to_policy(read(moving("c.npz", 30)), {"rate": 10}, {})) == [20]


def test_slices_choose_numbers_and_keep_their_names():
    path = npz(state=s.STATES, state_names=list("abcd"), dones=s.DONES)
    found = read(path, "--column observations=state[0:1],state[-2:] --column actions=state[1]")
    np.testing.assert_array_equal(steps(found), s.STATES[:, [0, 2, 3]])
    np.testing.assert_array_equal(steps(found, "actions"), s.STATES[:, 1:2])
    assert metadata_of(found).observation_elements == {"": ["a", "c", "d"]}
    assert "has 4 numbers for each step, so it has no [0:7]" in refusal(
        path, "--column observations=state[0:7]"
    )
    path = csv("obs_0,obs_1,obs_2,obs_3,action", np.column_stack([s.STATES, s.CHOICES]))
    np.testing.assert_allclose(
        steps(read(path, "--column observations=obs[1:3]")), s.STATES[:, 1:3]
    )


def moving(name, rate, action="target", **extras):
    """Two seconds of one path, with one of several kinds of action."""
    time = np.arange(2 * rate + 1) / rate
    place = np.column_stack([np.sin(3 * time), np.cos(5 * time)])
    change = np.diff(place, axis=0)
    actions = {"target": place[1:], "change": change, "velocity": change * rate}[action]
    arrays = {"obs": place, "actions": actions, "rewards": np.ones(2 * rate), "timestamp": time}
    return npz(name, **arrays | extras, terminals=np.array(True))


@pytest.mark.parametrize("action", ["target", "change", "velocity"])
def test_sources_are_resampled_to_the_lowest_rate_and_take_the_same_path(action):
    found = read([moving("fast.npz", 30, action), moving("slow.npz", 10, action)])
    fast, slow = found.episodes
    np.testing.assert_allclose(fast.observations, slow.observations, atol=1e-5)
    np.testing.assert_allclose(fast.actions, slow.actions, atol=1e-4)
    assert fast.rewards.sum() == pytest.approx(60) and fast.terminated
    (finding,) = metadata_of(found).findings
    assert "fast.npz was recorded at 30" in finding and metadata_of(found).rate == 10
    found = read("*.npz")
    assert lengths(found) == [20, 20]
    assert "0 (fast.npz)" in metadata_of(found).findings[0]


def test_rate_resamples_without_seeing_ahead_and_keeps_a_pulse():
    pulse = np.arange(60) == 31
    path = moving("d.npz", 30, obs=np.arange(61.0) / 30, actions=pulse.astype(float))
    for rate in (7, 10, 45):
        (episode,) = read(path, f"--rate {rate}").episodes
        lag = np.arange(2 * rate) / rate - episode.observations[:-1]
        assert len(episode) == 2 * rate and lag.min() > -1e-6 and lag.max() < 1 / 30
        assert 1 <= episode.actions.sum() <= 2
    assert "repeated over 20 times" in refusal(path, "--rate 3000")
    assert "nothing says when" in refusal(npz(obs=s.STATES, actions=s.FORCES), "--rate 10")
    assert "rate must be a number" in refusal(path, "--rate 0")


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("time", lambda x: x),
        ("time (ms)", lambda x: np.rint(1000 * x)),
        ("timestamp", lambda x: np.int64(1.7e18 + 1e9 * x)),
        ("timestamp", lambda x: np.datetime64("2024-05-01T10:00") + (1e3 * x).astype("m8[ms]")),
    ],
    ids=["seconds", "milliseconds", "nanoseconds", "dates"],
)
def test_dropped_frames_are_found_and_jitter_is_not(name, written):
    def found(frames):
        times = written(frames / 20 + np.random.default_rng(0).uniform(0, 0.015, 30))
        rows = zip(times, s.IDS, s.STATES[:, 0], s.CHOICES, strict=True)
        return metadata_of(read(csv(f"{name},episode,obs,action", rows)))

    assert found(s.TIME).rate == 20 and not found(s.TIME).findings
    (finding,) = found(s.TIME + 3 * ((s.IDS == 1) & (s.TIME > 4))).findings
    assert finding.startswith("Episode 1:") and "3 frames were dropped" in finding


def test_a_damaged_clock_is_named(caplog):
    times = [f"{t / 20} s" for t in range(30)]
    found = read(csv("time (s),obs,action", zip(times, s.STATES[:, 0], s.CHOICES, strict=True)))
    assert metadata_of(found).rate is None and "The rate is not known" in caplog.text


def test_events_at_irregular_times_have_no_rate_and_no_finding():
    times = np.random.default_rng(0).exponential(0.5, 30).cumsum()
    metadata = metadata_of(read(npz(obs=s.STATES, acts=s.CHOICES, dones=s.DONES, timestamp=times)))
    assert metadata.rate is None and not metadata.findings


def test_a_finding_reaches_inspect_once(command):
    paths = moving("fast.npz", 30), moving("slow.npz", 10)
    findings = json.loads(command("demos", "inspect", *paths, "--json"))["findings"]
    assert sum("resampled to 10" in finding for finding in findings) == 1


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_converted_copy_is_no_more_readable_than_its_source(mode):
    Path(table("a.csv")).chmod(mode)
    for copy in (Path("copy.npz"), Path("copy")):
        convert(read("a.csv"), copy)
        modes = [path.stat().st_mode for path in (copy, *copy.rglob("*"))]
        assert {x & stat.S_IROTH for x in modes} == {mode & stat.S_IROTH}
