"""Layouts that look like another, and files with something missing."""

import bz2
import gzip
import json
from pathlib import Path

import av
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from PIL import Image

from tests.data import samples as s
from tests.data.samples import advice_in, csv, lengths, npz, read, refusal, steps
from tfgail.core.demonstrations import metadata_of

EPISODES = list(zip(s.by_episode(s.STATES), s.by_episode(s.FORCES), strict=True))
CAMERA = "observation.images.top"


def text(index):
    rows = np.column_stack(EPISODES[index])
    lines = ["obs_0,obs_1,obs_2,obs_3,act_0,act_1", *(",".join(map(str, x)) for x in rows)]
    return "\n".join(lines).encode()


@pytest.mark.parametrize(
    "names",
    [
        ["day0.csv.gz", "day1.csv.bz2", "day2.csv"],
        ["log.csv.2.gz", "log.csv.1", "log.csv"],
        ["log.csv-20240130.gz", "log.csv-20240131", "log.csv"],
        ["day0.txt", "day1.csv", "day2.csv", "day2.csv.gz"],
    ],
)
def test_rotated_logs_are_all_read_once_and_oldest_first(names):
    Path("logs").mkdir()
    packers = {".gz": gzip.compress, ".bz2": lambda data: bz2.compress(data, 1)}
    for index, name in enumerate(names):
        Path("logs", name).write_bytes(packers.get(Path(name).suffix, bytes)(text(min(index, 2))))
    s.assert_three_episodes(read("logs"), s.FORCES)


def test_steps_may_give_their_reward_and_flag_only_now_and_then():
    rows = [{"state": x, "action": x} for x in s.STATES.tolist()]
    rows[3]["reward"] = 2.0
    for index in np.flatnonzero(s.DONES):
        rows[index]["done"] = True
    Path("d.jsonl").write_text("\n".join(map(json.dumps, rows)))
    s.assert_three_episodes(found := read("d.jsonl"), s.STATES)
    assert [episode.rewards.sum() for episode in found.episodes] == [2, 0, 0]


@pytest.mark.parametrize("pattern", ["{role}_{i}", "ep{i}_{role}", "{role}/episode_{i}"])
@pytest.mark.parametrize("equal", [True, False])
def test_numbered_arrays_are_episodes(pattern, equal):
    arrays = {
        pattern.format(role=role, i=i): x[: 8 if equal else None]
        for i, episode in enumerate(EPISODES)
        for role, x in zip(("states", "actions"), episode, strict=True)
    }
    for path in (s.hdf5("d.h5", arrays), npz(**arrays)):
        found = read(path)
        assert lengths(found) == ([8] * 3 if equal else s.LENGTHS)
        np.testing.assert_array_equal(found.episodes[2].actions[:8], EPISODES[2][1][:8])


def test_numbered_agents_who_share_their_steps_stay_side_by_side():
    arrays = {"obs_0": s.STATES, "obs_1": s.STATES, "action_0": s.FORCES, "action_1": s.FORCES}
    assert lengths(read(npz(**arrays, dones=s.DONES))) == s.LENGTHS


@pytest.mark.parametrize("count", [3, 8])
def test_dones_on_the_next_episodes_first_step_are_not_read_as_last_steps(count):
    time = np.arange(25 * count) % 25
    path = npz(obs=0.1 * time, actions=time % 2, dones=np.append(False, time[1:] == 0))
    assert lengths(read(path, advice_in(refusal(path))[0])) == [25] * count


@pytest.mark.parametrize("marks", [{"terminals": s.DONES}, {"episode": s.IDS}])
def test_shuffled_steps_keep_their_own_next_observation(marks):
    order = np.random.default_rng(0).permutation(30)
    arrays = {"obs": s.STATES, "next_obs": s.NEXT_STATES, "actions": s.CHOICES} | marks
    found = read(npz(**{name: x[order] for name, x in arrays.items()}))
    following = {x.tobytes(): y for x, y in zip(s.STATES, s.NEXT_STATES, strict=True)}
    assert found.num_steps == 30
    for seen in (episode.observations for episode in found.episodes):
        np.testing.assert_array_equal(seen[1:], [following[x.tobytes()] for x in seen[:-1]])


@pytest.mark.parametrize("order", [np.arange(30)[::-1], np.random.default_rng(0).permutation(30)])
@pytest.mark.parametrize("clock", [{"timestamp": np.arange(30) / 10}, {"step": np.arange(30)}])
def test_rows_are_sorted_by_their_clock(order, clock):
    arrays = {"obs": s.STATES, "actions": s.CHOICES, "dones": s.DONES} | clock
    s.assert_three_episodes(read(npz(**{name: x[order] for name, x in arrays.items()})))


def demos(**more):
    return {
        f"data/demo_{index}/{name}": x
        for index, episode in enumerate(EPISODES)
        for name, x in zip(("obs", "actions"), episode, strict=True)
    } | more


def test_validation_episodes_are_left_out():
    valid = {"mask/valid": [b"demo_1"]}
    s.hdf5("both.h5", demos(**valid, **{"mask/train": [b"demo_0", b"demo_2"]}))
    s.hdf5("valid.h5", demos(**valid))
    Path("set").mkdir()
    for name, (x, a) in zip(("a_train", "b_val", "c_train"), EPISODES, strict=True):
        npz(f"set/{name}.npz", obs=x, actions=a)
    npz(obs=s.STATES, actions=s.FORCES, dones=s.DONES, split=np.where(s.IDS == 1, "val", "train"))
    for path in ("both.h5", "valid.h5", "set", "d.npz"):
        assert lengths(read(path)) == [8, 10] and lengths(read(path, "--split all")) == s.LENGTHS


def test_the_first_readers_choices_are_kept_for_its_runs():
    masked = s.hdf5("d.h5", demos(**{"mask/train": [b"demo_0"]}))
    s.assert_three_episodes(read(masked, reader_version=1), s.FORCES)
    arrays = {"obs/arm": s.STATES, "obs/timestamp": s.TIME / 10, "base_action": s.CHOICES}
    (episode,) = read(npz(**arrays, action=s.FORCES), reader_version=1).episodes
    assert set(episode.observations) == {"arm", "timestamp"} and episode.actions.shape == (30, 2)
    paths = [csv(f"obs.{a},obs.{b},action", [(1.5, 2.5, 0)], f"{a}.csv") for a, b in ("xy", "yx")]
    assert steps(read(paths, reader_version=1)).tolist() == [[1.5, 2.5]] * 2


def test_an_action_that_holds_its_limbs_already_is_not_extended():
    path = npz(obs=s.STATES, action=s.FORCES, gripper_action=s.FORCES[:, 1], dones=s.DONES)
    s.assert_three_episodes(read(path), s.FORCES)


def test_maniskill_without_sensors_observes_the_simulators_states():
    arrays = {}
    for index, (path, (_, actions)) in enumerate(zip(s.PATHS, EPISODES, strict=True)):
        arrays |= {f"traj_{index}/env_states/actors/cube": path, f"traj_{index}/actions": actions}
    with h5py.File(s.hdf5("d.h5", arrays), "a") as file:
        for group in file.values():
            group.create_group("obs")
    s.assert_three_episodes(read("d.h5"), s.FORCES)


def test_isaac_labs_rate_is_read():
    with h5py.File(s.hdf5("d.h5", demos()), "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 5}})
    assert metadata_of(read("d.h5")).rate == 20


def store(**arrays):
    root = zarr.open_group("d.zarr", "w")
    root.array("meta/episode_ends", np.cumsum(s.LENGTHS))
    for name, array in arrays.items():
        root.array(f"data/{name}", array, chunks=10)
    return "d.zarr"


def test_a_real_robots_clock_and_stage_are_not_observed():
    clock = 1.7e9 + np.arange(30) / 10
    found = read(store(robot_eef_pose=s.STATES, action=s.FORCES, stage=s.IDS, timestamp=clock))
    s.assert_three_episodes(found, s.FORCES)
    assert metadata_of(found).rate == 10
    Path("d.zarr/data/action/1.0").unlink()
    assert "1 of the 3 chunks of 'data/action' are missing" in refusal("d.zarr")


def test_umis_actions_are_the_next_poses_of_the_same_episode():
    poses = np.column_stack([s.STATES, s.FORCES, s.TIME]).astype("f4")
    parts = {"eef_pos": poses[:, :3], "eef_rot_axis_angle": poses[:, 3:6]}
    parts |= {"gripper_width": poses[:, 6:], "demo_end_pose": poses[:, :6]}
    found = read(store(**{f"robot0_{name}": x for name, x in parts.items()}))
    np.testing.assert_array_equal(steps(found, "actions"), poses[np.arange(30) + ~s.DONES])
    assert len(found.episodes[0].observations) == 3


def test_a_tub_is_cut_where_records_are_deleted_and_leaves_out_the_autopilot():
    Path("tub/images").mkdir(parents=True)
    records = []
    for index in range(12):
        Image.new("RGB", (16, 12), (20 * index,) * 3).save(f"tub/images/{index}.png")
        record = {"_index": index, "_timestamp_ms": 50 * index, "cam/image_array": f"{index}.png"}
        mode = "local" if index == 11 else "user"
        records.append(record | {"user/angle": index / 2, "user/throttle": 0.5, "user/mode": mode})
    Path("tub/a.catalog").write_text("\n".join(map(json.dumps, records)))
    manifest = {"paths": ["a.catalog"], "deleted_indexes": [3, 4]}
    Path("tub/manifest.json").write_text("[]\n[]\n{}\n{}\n" + json.dumps(manifest))
    found, kept = read("tub"), [0, 1, 2, *range(5, 11)]
    assert lengths(found) == [3, 6] and metadata_of(found).rate == 20
    assert steps(found, "actions").tolist() == [[index / 2, 0.5] for index in kept]
    assert steps(found)[:, 0, 0, 0].tolist() == [20 * index for index in kept]


def test_a_workbooks_sheets_are_episodes_and_its_notes_are_left_out():
    book = openpyxl.Workbook()
    book.active.append(["Recorded on Monday"])
    for states, forces in EPISODES:
        sheet = book.create_sheet()
        sheet.append(["Trial"])
        sheet.append(["obs_0", "obs_1", "obs_2", "obs_3", "act_0", "act_1", "remark"])
        for row in np.column_stack([states, forces]).tolist():
            sheet.append(row)
    book.save("d.xlsx")
    s.assert_three_episodes(read("d.xlsx"), s.FORCES)


def lerobot(frames=None, *, ends=(0.6, 1.2), feature=None, **info):
    """Writes two episodes of six steps in version 3. `frames` numbers those in the video."""
    for part in ("meta/episodes/0", "data", "videos"):
        Path("set", part).mkdir(parents=True, exist_ok=True)
    features = {"observation.state": {"dtype": "float32"}, "action": {"dtype": "float32"}}
    features |= {} if frames is None else {CAMERA: {"dtype": "video", **(feature or {})}}
    paths = {"data_path": "data/{chunk_index}.parquet", "video_path": "videos/{file_index}.mp4"}
    info = {"fps": 10, "chunks_size": 1000, "features": features, **paths, **info}
    Path("set/meta/info.json").write_text(json.dumps(info))
    pq.write_table(pa.table({"task_index": [0], "task": ["lift"]}), "set/meta/tasks.parquet")
    records = {"episode_index": [0, 1], "length": [6, 6], f"videos/{CAMERA}/file_index": [0, 0]}
    records[f"videos/{CAMERA}/from_timestamp"] = [0, ends[0]]
    records[f"videos/{CAMERA}/to_timestamp"] = ends
    pq.write_table(pa.table(records), "set/meta/episodes/0/0.parquet")
    columns = {"observation.state": s.STATES[:12].tolist(), "action": s.FORCES[:12].tolist()}
    pq.write_table(pa.table(columns | {"episode_index": [0] * 6 + [1] * 6}), "set/data/0.parquet")
    if frames is not None:
        with av.open("set/videos/0.mp4", "w") as container:
            stream = container.add_stream("h264", 10, width=32, height=32, pix_fmt="yuv420p")
            for number in frames:
                frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 20 * number, "u1"))
                frame.pts = number
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return "set"


@pytest.mark.parametrize(
    ("frames", "ends", "first"), [([0, 1, *range(4, 12)], (0.6, 1.2), 6), (range(10), (0.4, 1), 4)]
)
def test_an_episode_whose_video_lacks_frames_is_left_out(frames, ends, first):
    found = read(lerobot(frames, ends=ends))
    np.testing.assert_array_equal(steps(found, "actions"), s.FORCES[6:12])
    seen = steps(found, key="images_top").mean((1, 2, 3))
    np.testing.assert_allclose(seen, 20 * (first + np.arange(6)), atol=4)
    assert "episode 0 lacks 2 of 6 frames" in metadata_of(found).findings[0]
    assert "every episode's video has dropped frames" in refusal(lerobot([0, 1, 6, 7]))


def test_an_episode_without_its_video_is_left_out_and_the_camera_stays():
    lerobot(range(12), video_path="videos/{episode_index}.mp4")
    assert lengths(found := read("set")) == [6] and "images_top" in found.episodes[0].observations
    assert lengths(read("set", advice_in(metadata_of(found).findings[0])[0])) == [6, 6]


def test_lerobots_splits_and_names_are_read():
    features = {
        "observation.state": {"dtype": "float32", "names": [list("abcd")]},
        "action": {"dtype": "float32", "names": {"motors": ["lift", "grip"]}},
    }
    found = read(lerobot(features=features, splits={"train": "1:2", "val": "0:1"}))
    np.testing.assert_array_equal(steps(found), s.STATES[6:12])
    assert metadata_of(found).observation_elements == {"": list("abcd")}
    assert metadata_of(found).action_elements == {"": ["lift", "grip"]}


def test_a_refusal_names_the_true_cause():
    with h5py.File("d.h5", "w") as file:
        file.create_group("data")
    assert "it has no episodes" in refusal("d.h5")
    Path(lerobot(), "meta/info.json").write_text("")
    assert "info.json, which describes a LeRobot data set, is empty" in refusal("set")
    Path("own/meta").mkdir(parents=True)
    Path("own/meta/info.json").write_text('{"fps": 10}')
    assert "no data files, and its meta/info.json is not LeRobot's" in refusal("own")
    csv("obs,action", zip(s.STATES[:, 0], s.CHOICES, strict=True), "own/log.csv")
    assert lengths(read("own")) == [30]


def test_the_unpack_limit_covers_all_sources_and_json_before_it_is_parsed(monkeypatch):
    for name in "ab":
        np.savez_compressed(name, observations=np.zeros(100_000))
    assert read("a.npz", "--max_gigabytes 0.001").num_steps == 100_000
    assert "the sources would unpack" in refusal(["a.npz", "b.npz"], "--max_gigabytes 0.001")
    Path("d.json").write_text(json.dumps([[]] * 50_000))
    monkeypatch.delattr(json, "JSONDecoder")
    assert "would unpack" in refusal("d.json", "--max_gigabytes 0.001")
