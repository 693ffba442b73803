"""Frames are decoded once, into a cache that is safe to share between runs."""

import collections
import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import zarr

from tests.data.samples import read
from tests.data.test_robot_formats import CAMERA, write_video
from tfgail import Demonstrations, Episode, UserError
from tfgail.core import windows
from tfgail.core.demonstrations import content_hash
from tfgail.core.frames import Frames
from tfgail.data import frame_cache, video
from tfgail.feeds.windows import WindowSampler
from tfgail.runtime import cache

PIXELS = np.random.default_rng(0).integers(256, size=(4, 11, 16, 16, 3), dtype=np.uint8)
ENTRY_BYTES = PIXELS[0].nbytes // 4


def cameras(shape=(8, 8, 3), key="every other pixel"):
    camera = SimpleNamespace(shape=shape, dtype=np.uint8, key=key, is_reduced=True)
    camera.reduce = lambda frames: frames[:, ::2, ::2]
    return {0: camera}


class Source:
    """Episodes on disk that count how often each frame is decoded."""

    def __init__(self, pixels=PIXELS):
        self.pixels, self.decoded = pixels, collections.Counter()

    def load(self, numbers=range(4), change=lambda frames: frames):
        return Demonstrations(Episode(change(self._frames(x)), np.arange(10)) for x in numbers)

    def _frames(self, number):
        def decode(start, stop):
            self.decoded.update((number, row) for row in range(start, stop))
            return self.pixels[number, start:stop]

        def stored(start, stop):
            return self.pixels[number, start:stop].tobytes()

        return Frames(self.pixels.shape[1:], decode, np.uint8, stored)


def pixels_of(demonstrations, **camera):
    reduced = frame_cache.reduced(demonstrations, cameras(**camera))
    return np.stack([np.asarray(episode.observations) for episode in reduced.episodes])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFGAIL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "frames"


def test_each_frame_is_decoded_once_by_all_runs_and_stays_private(folder):
    source = Source()
    np.testing.assert_array_equal(pixels_of(source.load(range(2))), PIXELS[:2, :, ::2, ::2])
    with ThreadPoolExecutor(3) as runs:  # They add two episodes at the same time.
        for found in runs.map(pixels_of, [source.load() for _ in range(3)]):
            np.testing.assert_array_equal(found, PIXELS[:, :, ::2, ::2])
    assert list(source.decoded.values()) == [1] * 44
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.glob("*.bin")))


def test_another_source_reading_or_camera_is_not_served_old_frames():
    pixels_of(Source().load())
    edited = PIXELS.copy()
    edited[2, 7, 4, 4] += 1
    np.testing.assert_array_equal(pixels_of(Source(edited).load()), edited[:, :, ::2, ::2])
    swapped = Source().load(change=lambda x: x.map(lambda rows: rows[..., ::-1])[:])
    np.testing.assert_array_equal(pixels_of(swapped), PIXELS[:, :, ::2, ::2, ::-1])
    pixels_of((source := Source()).load(), key="other weights")
    assert len(source.decoded) == 44


def test_damaged_and_deleted_entries_are_decoded_again(folder, monkeypatch):
    pixels_of(Source().load())
    cut, flipped, *_ = folder.glob("*.bin")
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[::-1])
    monkeypatch.setattr(cache, "_VERIFIED", set())  # As in a new process
    reduced = frame_cache.reduced((source := Source()).load(), cameras())
    assert len(source.decoded) == 22
    shutil.rmtree(folder)
    np.testing.assert_array_equal(reduced.episodes[3].observations, PIXELS[3, :, ::2, ::2])


def test_a_killed_run_leaves_no_entry_and_holds_no_claim(folder):
    program = (
        "import os, pathlib, sys; from tfgail.runtime import cache\n"
        "def blocks():\n    yield bytes(50_000)\n    os.kill(os.getpid(), 9)\n"
        "lease = cache.Lease(pathlib.Path(sys.argv[1]), {'a' * 64: 100_000}, 'Zeros')\n"
        "lease.write('a' * 64, blocks())"
    )
    root = {"PYTHONPATH": str(Path(cache.__file__).parents[2])}
    killed = subprocess.run([sys.executable, "-c", program, folder], env=os.environ | root)
    assert killed.returncode == -signal.SIGKILL and list(folder.glob(".draft*"))
    pixels_of(Source().load())
    assert not [path for path in folder.iterdir() if "a" * 64 in path.name]
    assert cache.Lease(folder, {"a" * 64: 100_000}, "Zeros").missing == ["a" * 64]


def test_the_oldest_entries_are_evicted_but_not_those_in_use(folder, monkeypatch):
    monkeypatch.setenv("TFGAIL_CACHE_GIGABYTES", str(3.5 * ENTRY_BYTES / 1e9))
    source = Source()
    in_use = frame_cache.reduced(source.load([0]), cameras())
    (folder / "notes.txt").write_text("The user's own")
    for number in (1, 2, 3):
        for path in folder.glob("*.bin"):  # The file system's clock is coarse.
            os.utime(path, (0, path.stat().st_mtime - 1))
        gc.collect()  # That ends the claims of the frames that were loaded before.
        pixels_of(source.load([number]))
    assert len(list(folder.glob("*.bin"))) == 3 and (folder / "notes.txt").exists()
    source.decoded.clear()
    np.asarray(in_use.episodes[0].observations), pixels_of(source.load([2, 3]))
    assert not source.decoded


def test_a_lack_of_room_is_found_before_anything_is_decoded(folder, monkeypatch):
    source = Source()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="TFGAIL_CACHE_GIGABYTES=1"):
        patch.setenv("TFGAIL_CACHE_GIGABYTES", "1e-6")
        pixels_of(source.load())
    with monkeypatch.context() as patch, pytest.raises(UserError, match="number of gigabytes"):
        patch.setenv("TFGAIL_CACHE_GIGABYTES", "5 GB")
        pixels_of(source.load())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=ENTRY_BYTES))
    with pytest.raises(UserError, match=r"that disk lacks .* TFGAIL_CACHE_DIR"):
        pixels_of(source.load())
    assert not source.decoded
    monkeypatch.setattr(frame_cache, "_MAX_UNCACHED_BYTES", 0)  # Whole frames can do without.
    assert frame_cache.reduced(whole := source.load(), {}) is whole


def test_a_summary_and_any_segment_come_from_the_same_pass():
    whole = (source := Source()).load()
    corner = SimpleNamespace(shape=(3,), dtype=np.uint8, key="corner", is_reduced=True)
    corner.reduce = lambda frames: frames[:, 0, 0]
    frame_cache.Decoding(whole, cameras(), {0: corner}).run()
    segment = whole.episodes[2].observations[3:][:4]
    np.testing.assert_array_equal(segment.decoded("corner"), PIXELS[2, 3:7, 0, 0])
    found = pixels_of(Demonstrations([Episode(segment, np.arange(4))]))
    np.testing.assert_array_equal(found[0], PIXELS[2, 3:7, ::2, ::2])
    assert list(source.decoded.values()) == [1] * 44


def test_windows_from_the_cache_equal_those_from_memory(monkeypatch):
    monkeypatch.setattr(windows, "_MAX_COPIED_BYTES", 0)
    in_memory = Demonstrations(Episode(pixels, np.arange(10)) for pixels in PIXELS)
    batches = []
    for demonstrations in (Source().load(), in_memory):
        sampler = WindowSampler(frame_cache.reduced(demonstrations, cameras()), 1, 5, 2)
        ((indices, gather),) = sampler.epoch(np.random.default_rng(0))
        batches.append(gather(indices.reshape(1, -1)).observation)
    np.testing.assert_array_equal(*batches, strict=True)


def test_a_video_is_decoded_in_order_and_any_frame_can_be_sought(monkeypatch):
    frames = np.arange(0, 240, 4, dtype=np.uint8).repeat(32 * 32 * 3).reshape(60, 32, 32, 3)
    write_video(frames, options={"g": "60", "crf": "10"})
    path, seeks = Path(f"set/videos/{CAMERA}/episode_000000.mp4"), []

    class Counting:
        def __init__(self, path, opened=video._open):
            self._container = opened(path)

        def __getattr__(self, name):
            seeks.extend([name] * (name == "seek"))
            return getattr(self._container, name)

    lazy = video.frames(path, np.arange(60) / 10, 10)
    vars(video._THREAD).clear()
    monkeypatch.setattr(video, "_open", Counting)
    whole = np.concatenate([lazy[start : start + 7] for start in range(0, 60, 7)])
    assert len(seeks) == 1 and np.abs(whole.astype(int) - frames).max() <= 2
    for row in (59, 3, 3, 4, 40, 39, 0):
        np.testing.assert_array_equal(lazy[row], whole[row])
    path.write_bytes(path.read_bytes() + bytes(8))
    with pytest.raises(UserError, match="has changed"):
        np.asarray(lazy)


@pytest.mark.parametrize("kind", ["hdf5", "zarr"])
def test_compressed_arrays_are_hashed_without_decoding_them(kind, monkeypatch):
    def loaded(pixels):
        arrays = {"observations": pixels, "actions": np.linspace(0, 1, len(pixels))[:, None]}
        path = f"{len(os.listdir())}.{kind}"
        store = h5py.File(path, "w") if kind == "hdf5" else zarr.open(path, "w")
        for name, x in arrays.items():
            store.create_dataset(name, data=x, chunks=(4, *x.shape[1:]), compression="gzip")
        del store
        return read(path)

    edited = PIXELS[0].copy()
    edited[9, 3, 3] += 1
    first, same, other = map(loaded, (PIXELS[0], PIXELS[0], edited))
    in_memory = Frames(PIXELS[0].shape, lambda start, stop: PIXELS[0, start:stop])
    assert first.episodes[0].observations.digest(by_values=True) == in_memory[:].digest()
    monkeypatch.setattr(h5py.Dataset if kind == "hdf5" else zarr.Array, "__getitem__", None)
    assert content_hash(first) == content_hash(same) != content_hash(other)
