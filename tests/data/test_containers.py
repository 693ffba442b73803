"""Lists of steps, and the files that hold them."""

import collections
import gzip
import io
import json
import pickle
import sys
import types
import zipfile
from pathlib import Path

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from tests.data import samples as s
from tests.data.samples import pickled, read, refusal, steps
from tfgail.core.frames import Frames
from tfgail.data import sources

Transition = collections.namedtuple("Transition", "state action next_state reward done")
ONES = np.ones(30)
COLUMNS = {"obs": s.STATES, "action": s.CHOICES, "done": s.DONES}
TUPLES = list(zip(s.STATES, s.CHOICES, ONES, s.NEXT_STATES, s.DONES, strict=True))
DICTS = [{name: x[t].tolist() for name, x in COLUMNS.items()} for t in range(30)]
EPISODES = list(zip(s.by_episode(s.STATES), s.by_episode(s.CHOICES), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        TUPLES,
        collections.deque(TUPLES),
        [Transition(o, a, n, r, d) for o, a, r, n, d in TUPLES],
        [(o, a, n, r, d, False, {}) for o, a, r, n, d in TUPLES],
        [list(zip(*episode, strict=True)) for episode in EPISODES],
        EPISODES,
        tuple(map(list, zip(*EPISODES, strict=True))),
        tuple(map(np.array, zip(*TUPLES, strict=True))),
        DICTS,
        [{"obs": o, "action": a, "reward": 9.0} for o, a in EPISODES],
        {
            "env": "Any-v0",
            "episodes": [{"id": 1, "steps": x.tolist()} for x in s.by_episode(s.objects(DICTS))],
        },
    ],
)
def test_lists_of_steps_and_of_episodes(content):
    s.assert_three_episodes(read(pickled(content)))


def test_an_object_array_of_steps():
    np.save("d.npy", np.array(TUPLES, object))
    s.assert_three_episodes(found := read("d.npy"))
    np.testing.assert_array_equal(found.episodes[2].observations, s.PATHS[2])


@pytest.mark.parametrize(
    "step", [lambda o, a: (o, a), lambda o, a: {"observation": o, "action": a}]
)
def test_pairs_without_ends(step):
    (episode,) = read(pickled(list(map(step, s.STATES[:10], s.FORCES)))).episodes
    np.testing.assert_array_equal(episode.observations, s.STATES[:10])
    np.testing.assert_array_equal(episode.actions, s.FORCES[:10])


def test_a_field_of_a_tuple_may_be_a_dict():
    found = read(pickled([({"x": o}, a, r, {"x": n}, d) for o, a, r, n, d in TUPLES]))
    np.testing.assert_array_equal(found.episodes[1].observations["x"], s.PATHS[1])


def appended(path):
    path.write_bytes(b"".join(map(pickle.dumps, TUPLES)))


def appended_arrays(path):
    with path.open("wb") as file:
        for array in zip(*TUPLES, strict=True):
            np.save(file, array)


def step_files(path):
    path.mkdir()
    for index, step in enumerate(DICTS):
        (path / f"record_{index}.json").write_text(json.dumps(step))


def named_groups(path):
    groups = zip(("ann", "bo", "cy"), EPISODES, strict=True)
    s.hdf5(
        path,
        {f"runs/{name}/{k}": x for name, e in groups for k, x in zip(COLUMNS, e, strict=False)},
    )


def compound(path):
    records = np.zeros(30, [(name, x.dtype, x.shape[1:]) for name, x in COLUMNS.items()])
    for name, values in COLUMNS.items():
        records[name] = values
    s.hdf5(path, {"log": records})


def text(content):
    return lambda path: path.write_text(content)


JSON_LINES = "\n".join(map(json.dumps, DICTS))
WRITERS = {
    **{f.__name__: f for f in (appended, appended_arrays, step_files, named_groups, compound)},
    "d.pkl.gz": lambda path: path.write_bytes(gzip.compress(pickle.dumps(COLUMNS))),
    "d.jsonl.gz": lambda path: path.write_bytes(gzip.compress(JSON_LINES.encode())),
    "steps.jsonl": text(JSON_LINES),
    "columns.json": text(json.dumps({name: x.tolist() for name, x in COLUMNS.items()})),
    "pandas.json": text(json.dumps({k: dict(enumerate(x.tolist())) for k, x in COLUMNS.items()})),
    "nested.parquet": lambda path: pq.write_table(
        pa.table({"steps": [x.tolist() for x in s.by_episode(s.objects(DICTS))]}), path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_container_gives_the_same_episodes(name):
    WRITERS[name](Path(name))
    s.assert_three_episodes(read(name))


def torch_save(content, path, monkeypatch):
    """Writes arrays as `torch.save` writes tensors: a pickle that refers to a file for each."""
    torch, utilities, stored = types.ModuleType("torch"), types.ModuleType("torch._utils"), []
    kinds = {"float32": "FloatStorage", "int64": "LongStorage", "bool": "BoolStorage"}
    for module, name in [(utilities, "_rebuild_tensor_v2"), *((torch, x) for x in kinds.values())]:
        setattr(module, name, type(name, (), {"__module__": module.__name__}))

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, np.ndarray):
                return NotImplemented
            strides = tuple(x // value.itemsize for x in value.strides)
            storage = types.SimpleNamespace(array=value)
            return utilities._rebuild_tensor_v2, (storage, 0, value.shape, strides, False, {})

        def persistent_id(self, value):
            if isinstance(value, types.SimpleNamespace):
                stored.append(value.array)
                kind = getattr(torch, kinds[value.array.dtype.name])
                return "storage", kind, str(len(stored) - 1), "cuda:0", value.array.size

    with monkeypatch.context() as patch:
        for module in (torch, utilities):
            patch.setitem(sys.modules, module.__name__, module)
        Pickler(stream := io.BytesIO(), 2).dump(content)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("demos/data.pkl", stream.getvalue())
        for index, array in enumerate(stored):
            archive.writestr(f"demos/data/{index}", array.tobytes())


def test_pytorch_files_are_read_without_torch(monkeypatch):
    torch_save(COLUMNS, "d.pt", monkeypatch)
    s.assert_three_episodes(read("d.pt"))


@pytest.mark.parametrize("name", ["replay.zarr", "replay.zarr.zip"])
def test_diffusion_policys_zarr_leaves_float_images_on_disk(name, caplog):
    images = np.random.default_rng(0).integers(256, size=(30, 16, 16, 3)).astype("f4")
    arrays = {"data/state": s.STATES, "data/action": s.FORCES, "data/img": images}
    zarr.save_group(name, **arrays, **{"meta/episode_ends": np.cumsum(s.LENGTHS)})
    s.assert_three_episodes(read(name), s.FORCES)
    for flag in (*s.advice_in(caplog.text), "--column observations=data/img,data/state"):
        found = read(name, flag)
        assert isinstance(found.episodes[0].observations["img"], Frames)
        np.testing.assert_array_equal(steps(found, key="img"), images.astype("u1"), strict=True)


def test_umis_zarr_has_compressed_frames_and_a_name_for_each_sensor():
    imagecodecs.numcodecs.register_codecs(verbose=False)
    images = np.random.default_rng(0).integers(256, size=(30, 16, 16, 3), dtype="u1")
    with zarr.ZipStore("umi.zarr.zip", mode="w") as store:
        group, codec = zarr.group(store), imagecodecs.numcodecs.Jpegxl(lossless=True)
        group.array("data/camera0_rgb", images, chunks=(1, 16, 16, 3), compressor=codec)
        group.update({"data/robot0_eef_pos": s.STATES, "data/action": s.FORCES})
        group["meta/episode_ends"] = np.cumsum(s.LENGTHS)
    found = read("umi.zarr.zip")
    assert s.lengths(found) == s.LENGTHS
    np.testing.assert_array_equal(steps(found, key="camera0_rgb"), images)
    np.testing.assert_array_equal(steps(found, key="robot0_eef_pos"), s.STATES)


def test_a_zarr_codec_that_runs_code_is_refused():
    zarr.open_group("d.zarr").array("obs", s.objects([{}, {}]), object_codec=numcodecs.Pickle())
    assert "the codec 'pickle', which tfgail does not run" in refusal("d.zarr")


def test_a_format_that_is_not_read_is_named_with_how_to_save_it():
    with zipfile.ZipFile("d.ods", "w") as archive:
        archive.writestr("content.xml", "<document/>")
    Path("d.mat").write_bytes(b"MATLAB 5.0 MAT-file, Platform: posix".ljust(128))
    assert "spreadsheet that tfgail does not read. Save it as .xlsx or CSV" in refusal("d.ods")
    assert "a MATLAB file" in refusal("d.mat") and "numpy.savez" in refusal("d.mat")


def test_running_out_of_memory_is_not_called_damage(monkeypatch):
    monkeypatch.setattr(sources, "read_path", lambda *_: np.empty(2**60, "u1"))
    assert "not enough memory" in refusal("d.npz")
