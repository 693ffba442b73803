"""LeRobot and RLDS data sets, as robotics labs publish them."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from tests.data.samples import lengths, read, steps

CAMERA = "observation.images.top"
STATES = np.arange(4.0, 10.0)[:, None]


def lerobot(columns, videos=(), *, tasks=("lift",), episodes=1, folder="set"):
    """Writes version 2, with the features in the order given and the columns in sorted order."""
    features = {
        name: {"dtype": "image" if isinstance(cells[0], dict) else "float32"}
        for name, cells in columns.items()
    }
    info = {
        "fps": 10,
        "chunks_size": 1000,
        "data_path": "data/episode_{episode_index:06d}.parquet",
        "video_path": "videos/{video_key}/episode_{episode_index:06d}.mp4",
        "features": features | dict(videos),
    }
    for part in ("meta", "data"):
        Path(folder, part).mkdir(parents=True)
    Path(folder, "meta/info.json").write_text(json.dumps(info))
    lines = {
        "episodes": [{"episode_index": index, "length": 6} for index in range(episodes)],
        "tasks": [{"task_index": index, "task": task} for index, task in enumerate(tasks)],
    }
    for name, rows in lines.items():
        Path(folder, f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for index in range(episodes):
        indices = {"episode_index": [index] * 6, "task_index": [index % len(tasks)] * 6}
        table = pa.table(dict(sorted((columns | indices).items())))
        pq.write_table(table, f"{folder}/data/episode_{index:06d}.parquet")
    return folder


def write_video(frames, codec="h264", source="rgb24", stored="yuv420p", options=None):
    Path(f"set/videos/{CAMERA}").mkdir(parents=True)
    with av.open(f"set/videos/{CAMERA}/episode_000000.mp4", "w") as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream(
            codec, 10, options, width=width, height=height, pix_fmt=stored
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=source)))
        container.mux(stream.encode())


def image_cells(image, kind="PNG"):
    Image.fromarray(image).save(stream := io.BytesIO(), kind)
    return [{"bytes": stream.getvalue(), "path": None}] * 6


BASICS = {"observation.state": STATES.tolist(), "action": STATES.tolist()}


def test_scalar_features_keep_their_declared_order():
    parts = {"action.x": [1.5] * 6, "action.y": [2.5] * 6, "action.gripper": [3.5] * 6}
    found = read(lerobot({"observation.state": STATES.tolist(), **parts}))
    assert steps(found, "actions")[0].tolist() == [1.5, 2.5, 3.5]


def test_features_without_the_prefix_are_observations():
    cells = image_cells(np.full((16, 16, 3), 9, "u1"))
    columns = {"image": cells, "wrist_image": cells, "state": STATES.tolist()}
    folder = lerobot(columns | {"actions": STATES.tolist()}, tasks=("lift", "drop"), episodes=2)
    observations = read(folder).episodes[1].observations
    assert set(observations) == {"image", "wrist_image", "state", "task"}
    assert observations["task"][0] == "drop" and observations["wrist_image"][0].shape == (16, 16, 3)


def test_frames_are_found_by_timestamp_and_have_the_videos_own_size():
    declared = {CAMERA: {"dtype": "video", "shape": [48, 32, 3]}}
    lerobot(BASICS | {"timestamp": np.float32(STATES.ravel() / 10)}, declared)
    write_video([np.full((32, 48, 3), 20 * t, "u1") for t in range(10)])
    frames = steps(read("set"), key="images_top")
    assert frames.shape == (6, 32, 48, 3)
    np.testing.assert_allclose(frames.mean((1, 2, 3)), 20 * STATES.ravel(), atol=4)


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "u2"), ("TIFF", "u2"), ("TIFF", "f4")])
def test_depth_images_keep_their_values(kind, dtype):
    folder = lerobot(BASICS | {CAMERA: image_cells(np.full((16, 16), 1000, dtype), kind)})
    wanted = np.full((6, 16, 16, 1), 1000, dtype)
    np.testing.assert_array_equal(steps(read(folder), key="images_top"), wanted, strict=True)


@pytest.mark.parametrize(("unit", "value"), [("m", np.float32(1.5)), ("mm", np.uint16(1500))])
def test_a_depth_image_gives_millimetres(unit, value):
    feature = {"dtype": "image", "info": {"is_depth_map": True, "depth_unit": unit}}
    cells = image_cells(np.full((16, 16), value), "TIFF")
    found = read(lerobot(BASICS | {CAMERA: cells}, {CAMERA: feature}))
    wanted = np.full((6, 16, 16, 1), 1500, "u2")
    np.testing.assert_array_equal(steps(found, key="images_top"), wanted, strict=True)


@pytest.mark.parametrize(
    ("described", "depth"),
    [
        ({"info": {"is_depth_map": True, "video.depth_min": 0.0, "video.depth_max": 8.19}}, 2150),
        ({"info": {"is_depth_map": True}}, 1499),
        ({"video_info": {"video.is_depth_map": True}}, 1499),
    ],
)
def test_a_depth_video_gives_millimetres(described, depth):
    lerobot(BASICS, {CAMERA: {"dtype": "video", **described}})
    options = {"x265-params": "lossless=1:log-level=none"}
    frames = [np.full((64, 64), 1075, "u2")] * 6
    # This encoder can leave its thread's x87 registers unusable, which later crashes TensorFlow.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(write_video, frames, "libx265", "gray12le", "gray12le", options).result()
    wanted = np.full((6, 64, 64, 1), depth, "u2")
    np.testing.assert_array_equal(steps(read("set"), key="images_top"), wanted, strict=True)


def test_a_partial_lerobot_download_is_read_with_a_notice(caplog):
    lerobot(BASICS, episodes=3)
    Path("set/data/episode_000000.parquet").unlink()
    Path("set/data/episode_000001.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    assert len(read("set")) == 1 and "Only 1 of 3 episodes" in caplog.text


def test_data_sets_of_one_task_each_are_told_apart_by_it():
    found = read([lerobot(BASICS, tasks=[task], folder=task) for task in ("lift", "drop")])
    assert [episode.observations["task"][0] for episode in found.episodes] == ["lift", "drop"]


def rlds(extras=(), *, last_is_real=True, shards=1):
    """Writes the first shard, which has two episodes of five records."""
    extras = dict(extras)
    step = {
        "observation": {"state": np.float32} | {name: x for name, (x, _) in extras.items()},
        "action": np.float32,
        "reward": np.float32,
        "is_last": np.bool_,
        "is_terminal": np.bool_,
    }
    about = {"episode_metadata": {"success": np.bool_}}
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step), **about})
    Path("set").mkdir()
    features.save_config("set")
    splits = [{"name": "train", "shardLengths": ["2"] * shards}]
    Path("set/dataset_info.json").write_text(json.dumps({"splits": splits}))
    records = [
        {
            "observation": {"state": t} | {name: x for name, (_, x) in extras.items()},
            "action": (t + 1) * (t < 4 or last_is_real),
            "reward": t == 3 + last_is_real,
            "is_last": t == 4,
            "is_terminal": t == 4,
        }
        for t in range(5)
    ]
    with tf.io.TFRecordWriter(f"set/x-train.tfrecord-00000-of-0000{shards}") as writer:
        for success in (True, False):
            episode = {"steps": records, "episode_metadata": {"success": success}}
            writer.write(features.serialize_example(episode))
    return "set"


@pytest.mark.parametrize("is_real", [True, False])
def test_the_last_step_is_kept_if_it_holds_an_action(is_real):
    found = read(rlds(last_is_real=is_real))
    assert found.episodes[0].actions.tolist() == [1, 2, 3, 4, 5][: 4 + is_real]
    assert found.return_mean == 1 and found.episodes[0].terminated
    assert [episode.success for episode in found.episodes] == [True, False]
    assert lengths(read("set", "--last_step action")) == [5, 5]
    assert lengths(read("set", "--last_step observation")) == [4, 4]


def test_text_that_is_coded_as_numbers_is_text():
    codes = np.frombuffer(b"push it".ljust(512, b"\0"), "u1").astype("i4")
    feature = tfds.features.Tensor(shape=(512,), dtype=np.int32)
    assert steps(read(rlds({"instruction": (feature, codes)})), key="instruction")[3] == "push it"


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 1000), (np.float32, 1.25)])
def test_rlds_depth_keeps_its_values(dtype, value):
    depth = np.full((16, 16, 1), value, dtype)
    found = read(rlds({"depth": (tfds.features.Image(shape=depth.shape, dtype=dtype), depth)}))
    np.testing.assert_array_equal(steps(found, key="depth")[7], depth, strict=True)


def test_the_shards_that_are_there_are_read_with_a_notice(caplog):
    assert lengths(read(rlds(shards=2))) == [5, 5] and "Only 1 of the 2 files" in caplog.text
