"""The same two episodes, in each format's published layout."""

import collections
import json
import pickle

import av
import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reverb
import tensorflow as tf
import tree
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import trajectory
from tf_agents.utils.example_encoding_dataset import TFRecordObserver

from tests.helpers import assert_equal
from tfgail import Demonstrations, Episode, UserError, load_demonstrations
from tfgail.core.episode import concatenate, rows
from tfgail.core.frames import Frames
from tfgail.core.windows import frames
from tfgail.data.convert import convert
from tfgail.feeds.server import TableClient, local_server

SEEN = np.arange(14, dtype=np.float32).reshape(7, 2)
WHOLE = Demonstrations(
    [
        Episode(SEEN[:3], [0, 1], rewards=[1, 2], terminated=True),
        Episode(SEEN[3:], [2, 1, 0], rewards=[3, 4, 5], truncated=True),
    ]
)
DICTS = [
    {
        "obs": e.observations[:-1],
        "next_obs": e.observations[1:],
        "actions": e.actions,
        "rewards": e.rewards,
        "dones": (np.arange(len(e)) == len(e) - 1) & e.terminated,
    }
    for e in WHOLE.episodes
]
FLAT = concatenate(DICTS) | {"timeouts": np.arange(5) == 4}
# Every frame has its own brightness.
PICTURES = np.arange(0, 210, 30, dtype=np.uint8)[:, None, None, None] + np.zeros((32, 32, 3), "u1")


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values


def d4rl(path):
    hdf5(path, FLAT | {"infos/qpos": np.zeros((5, 9)), "metadata/policy/fc0/weight": np.eye(2)})


def d3rlpy_2(path):
    fields = {"observations": "observations", "actions": "actions", "rewards": "rewards"}
    arrays = {"num_episodes": 2, "version": "2.1"}
    for index, episode in enumerate(WHOLE.episodes):
        arrays |= {f"{k}_{index}": getattr(episode, k) for k in [*fields, "terminated"]}
    hdf5(path, arrays)


def robomimic(path):
    demos = {
        f"data/demo_{n}/{k}": x for n, d in zip((2, 10), DICTS, strict=True) for k, x in d.items()
    }
    hdf5(path, demos | {"mask/short": np.array([b"demo_10"])})


def minari_storage(path, data_format, space=None, observations=lambda e: e.observations):
    path.mkdir(parents=True, exist_ok=True)
    space = space or gymnasium.spaces.Box(-99, 99, (2,))
    storage = MinariStorage.new(
        path / "data", space, gymnasium.spaces.Discrete(3), None, data_format
    )
    storage.update_episodes(
        EpisodeBuffer(
            observations=observations(e),
            actions=e.actions,
            rewards=list(e.rewards),
            terminations=list(d["dones"]),
            truncations=list(d["dones"] ^ (np.arange(len(e)) == len(e) - 1)),
        )
        for e, d in zip(WHOLE.episodes, DICTS, strict=True)
    )


def imitation_folder(path):
    path.mkdir()
    table = pa.table(
        {
            "obs": [e.observations.tolist() for e in WHOLE.episodes],
            "acts": [e.actions.tolist() for e in WHOLE.episodes],
            "infos": [["{}"] * len(e) for e in WHOLE.episodes],
            "terminal": [e.terminated for e in WHOLE.episodes],
            "rews": [e.rewards.tolist() for e in WHOLE.episodes],
        }
    )
    with pa.ipc.new_stream(path / "data-00000-of-00001.arrow", table.schema) as stream:
        stream.write(table)
    files = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    (path / "state.json").write_text(json.dumps(files))
    (path / "dataset_info.json").write_text("{}")


def openrl(path):
    space = gymnasium.spaces.Box(0, 1, (2,), seed=0)
    content = {
        "obs": [list(e.observations[:, None]) for e in WHOLE.episodes],
        "action": [list(e.actions[:, None, None]) for e in WHOLE.episodes],
        "reward": [list(e.rewards[:, None, None]) for e in WHOLE.episodes],
        "done": [list(d["dones"][:, None]) for d in DICTS],
        "info": [[{}] * 3, [{}] * 4],
        "episode_lengths": [2, 3],
        "env_info": {"agent_num": 1, "observation_space": space},
    }
    path.write_bytes(pickle.dumps(content, 5))


def tfrecords(path):
    steps = concatenate([frames(e) for e in WHOLE.episodes])
    spec = tree.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), steps)
    observer = TFRecordObserver(str(path), spec, py_mode=True)
    for index in range(7):
        observer(rows(steps, (index, ...)))
    observer.close()


def file_each(path):
    path.mkdir()
    (path / "README.txt").write_text("Two episodes")
    np.savez(path / "ep2.npz", **DICTS[0])
    (path / "Ep10.pkl").write_bytes(pickle.dumps(DICTS[1]))


def role_each(path):
    path.mkdir()
    for name, values in FLAT.items():
        np.save(path / name, values) if name == "obs" else np.savetxt(path / f"{name}.csv", values)


def pickled(content):
    return lambda path: path.write_bytes(pickle.dumps(content))


def ragged_npz(path):
    with path.open("wb") as file:
        np.savez(file, **{k: np.array([d[k] for d in DICTS], object) for k in DICTS[0]})


def npy_of_dicts(path):
    with path.open("wb") as file:
        np.save(file, DICTS)


def by_step(arrays):
    return [{k: x[i] for k, x in arrays.items()} for i in range(len(arrays["actions"]))]


WRITERS = {
    **{f.__name__: f for f in (d4rl, d3rlpy_2, robomimic, imitation_folder, openrl, tfrecords)},
    **{f.__name__: f for f in (file_each, role_each, ragged_npz, npy_of_dicts)},
    **{f"minari {k}": lambda p, k=k: minari_storage(p, k) for k in ("hdf5", "arrow", "parquet")},
    "parquet": lambda p: pq.write_table(pa.table({k: x.tolist() for k, x in FLAT.items()}), p),
    "dict of episodes": pickled({"a": DICTS[0], "b": collections.OrderedDict(DICTS[1])}),
    "dict of lists": pickled(
        collections.defaultdict(list, {k: [d[k] for d in DICTS] for k in DICTS[0]})
    ),
    "lists of steps": pickled([by_step(d) for d in DICTS]),
    "list of steps": pickled(by_step(FLAT)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_episodes(tmp_path, name):
    WRITERS[name](tmp_path / "données 1")
    assert_equal(load_demonstrations(tmp_path / "données 1"), WHOLE)


def test_patterns_splits_ids_and_folder_levels(tmp_path, monkeypatch):
    file_each(tmp_path / "each")
    assert_equal(load_demonstrations(tmp_path / "each" / "[eE]p*"), WHOLE)
    robomimic(tmp_path / "r.h5")
    assert load_demonstrations(tmp_path / "r.h5", split="short").num_steps == 3
    with pytest.raises(UserError, match=r"no split 'test'; it has \['short'\]"):
        load_demonstrations(tmp_path / "r.h5", split="test")
    root = tmp_path / "root"
    minari_storage(root / "me/task-v0", "hdf5")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root))
    for source in ("me/task-v0", root, root / "me/task-v0/data/main_data.hdf5"):
        assert_equal(load_demonstrations(source), WHOLE)
    minari_storage(root / "me/task-v1", "hdf5")
    with pytest.raises(UserError, match=r"further down \(me/task-v0, me/task-v1\)"):
        load_demonstrations(root)


def test_unusual_names_and_bare_arrays_are_mapped(tmp_path):
    np.savez(tmp_path / "a.npz", X=FLAT["obs"], u=FLAT["actions"], end=FLAT["dones"])
    with pytest.raises(UserError, match=r"holds 'X', 'u', 'end'.*--column observations="):
        load_demonstrations(tmp_path / "a.npz")
    chosen = {"observations": "x", "Actions": "u", "terminals": "end"}
    assert [len(e) for e in load_demonstrations(tmp_path / "a.npz", columns=chosen).episodes] == [
        2,
        3,
    ]
    np.save(tmp_path / "b.npy", np.arange(24.0).reshape(2, 4, 3))
    with pytest.raises(UserError, match=r"3 columns without names.*actions=2"):
        load_demonstrations(tmp_path / "b.npy")
    found = load_demonstrations(tmp_path / "b.npy", columns={"observations": ":2", "actions": -1})
    assert found.episodes[1].observations[0].tolist() == [12, 13]
    assert found.episodes[1].actions.tolist() == [14, 17, 20, 23]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_own_pictures_and_text(tmp_path, data_format):
    spaces = gymnasium.spaces
    space = spaces.Dict(eye=spaces.Box(0, 255, (32, 32, 3), np.uint8), says=spaces.Text(9))
    minari_storage(
        tmp_path,
        data_format,
        space,
        lambda e: {"eye": PICTURES[: len(e) + 1], "says": ["go"] * (len(e) + 1)},
    )
    seen = load_demonstrations(tmp_path).episodes[1].observations
    assert isinstance(seen["eye"], Frames) and seen["says"].tolist() == ["go"] * 4
    np.testing.assert_allclose(seen["eye"][1:], PICTURES[1:4], atol=2)


def lerobot_3(
    folder, video_path="videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
):
    key = "observation.images.top"

    def table(name, columns):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name)

    table(
        "data/chunk-000/file-000.parquet",
        {
            "observation.state": FLAT["obs"].tolist(),
            "action": FLAT["next_obs"].tolist(),
            "episode_index": [0, 0, 1, 1, 1],
            "task_index": [0, 0, 1, 1, 1],
        },
    )
    places = {
        f"{p}/{n}_index": [0, 0] for p in ("data", f"videos/{key}") for n in ("chunk", "file")
    }
    times = {f"videos/{key}/from_timestamp": [0, 0.2]}
    episodes = {"episode_index": [0, 1], "length": [2, 3], **places, **times}
    table("meta/episodes/chunk-000/file-000.parquet", episodes)
    table("meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": ["lift", "drop"]})
    info = {
        "fps": 10,
        "chunks_size": 1000,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": video_path,
        "features": {key: {"dtype": "video", "shape": [3, 32, 32]}},
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    (video := folder / f"videos/{key}/chunk-000/file-000.mp4").parent.mkdir(parents=True)
    with av.open(str(video), "w") as container:
        stream = container.add_stream("h264", 10, width=32, height=32)
        for picture in PICTURES[:5]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return video


def test_lerobot_3_finds_each_episodes_frames_in_one_video(tmp_path):
    video = lerobot_3(tmp_path)
    seen = load_demonstrations(tmp_path).episodes[1].observations
    assert seen["task"].tolist() == ["drop"] * 3 and seen["state"].tolist() == SEEN[3:6].tolist()
    np.testing.assert_allclose(seen["images_top"][1:], PICTURES[3:5], atol=4)
    video.write_bytes(video.read_bytes()[:200])
    with pytest.raises(UserError, match=r"file-000\.mp4 has changed since it was opened"):
        seen["images_top"][0]


def test_rlds_records_end_on_a_step_without_an_action(tmp_path):
    import tensorflow_datasets as tfds

    step = {
        "observation": {"eye": tfds.features.Image(shape=(32, 32, 3))},
        "action": {"arm": tfds.features.Tensor(shape=(2,), dtype=np.float32), "grip": np.int64},
        "language_instruction": tfds.features.Text(),
        "is_last": np.bool_,
        "is_terminal": np.bool_,
    }
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})
    features.save_config(str(tmp_path))
    splits = [{"name": "train", "shardLengths": ["2"]}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"splits": splits}))
    with tf.io.TFRecordWriter(str(tmp_path / "x-train.tfrecord-00000-of-00001")) as writer:
        for span in (range(3), range(3, 7)):
            steps = [
                {
                    "observation": {"eye": PICTURES[i]},
                    "action": {"arm": SEEN[i] * (i != span[-1]), "grip": i * (i != span[-1])},
                    "language_instruction": "lift",
                    "is_last": i == span[-1],
                    "is_terminal": i == 2,
                }
                for i in span
            ]
            writer.write(features.serialize_example({"steps": steps}))
    first, second = load_demonstrations(tmp_path).episodes
    assert first.terminated and second.truncated and second.actions["grip"].tolist() == [3, 4, 5]
    np.testing.assert_array_equal(second.observations["eye"], PICTURES[3:])

    described = (tmp_path / "features.json").read_text()
    own = "tensorflow_datasets.core.features.text_feature"
    (tmp_path / "features.json").write_text(described.replace(own, "this"))
    with pytest.raises(UserError, match=r"names 'this\.Text', and tfgail runs no code"):
        load_demonstrations(tmp_path)


def test_from_python():
    parts = [frames(episode) for episode in WHOLE.episodes]
    joined = concatenate(parts)
    stream = tf.data.Dataset.from_tensor_slices(joined)
    pairs = trajectory.to_transition(rows(joined, None))
    for source in (FLAT, DICTS, WHOLE.episodes, parts, joined, stream, stream.batch(3), pairs):
        assert_equal(load_demonstrations(source), WHOLE)
    assert_equal(load_demonstrations(tf.data.Dataset.from_tensor_slices(FLAT)), WHOLE)
    with pytest.raises(UserError, match="never ends"):
        load_demonstrations(stream.repeat())


@pytest.mark.parametrize("is_queue", [False, True])
def test_from_a_reverb_table(is_queue):
    parts = [frames(episode) for episode in WHOLE.episodes]
    spec = tree.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), parts[0])
    signature = tensor_spec.add_outer_dim(spec)
    selectors = reverb.selectors.Uniform(), reverb.selectors.Fifo()
    table = reverb.Table("t", *selectors, 9, reverb.rate_limiters.MinSize(1), signature=signature)
    with local_server(
        [reverb.Table.queue("t", 9, signature=signature) if is_queue else table]
    ) as server:
        client = server.localhost_client()
        for part in parts:
            TableClient(lambda function: function(client), "t").put(part)
        found = load_demonstrations(client)
    assert_equal(Demonstrations(sorted(found.episodes, key=len)), WHOLE)


def test_the_minari_package_opens_what_is_written(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(4, 32, 40, 4), dtype=np.uint8)
    seen = {"eye": noise[..., :3], "stack": noise[..., :2], "pair": (SEEN[:4], ["né"] * 4)}
    written = Demonstrations([Episode(seen, [2, 0, 1], rewards=[1, 2, 3], terminated=True)])
    convert(written, tmp_path / "mine")
    assert_equal(load_demonstrations(tmp_path / "mine"), written)
    dataset = minari.MinariDataset(tmp_path / "mine" / "data")
    assert (dataset.total_episodes, dataset.total_steps, dataset.action_space.n) == (1, 3, 3)
    np.testing.assert_equal(dataset[0].observations, seen)
    assert dataset[0].terminations.tolist() == [False, False, True]
