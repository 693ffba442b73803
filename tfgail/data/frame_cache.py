"""Decodes the demonstrations' frames once, at the size that the networks read."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
import tree
from tqdm import tqdm

from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import leaves
from tfgail.core.errors import LOGGER
from tfgail.core.frames import DecodedFrames, Frames
from tfgail.core.version import __version__
from tfgail.runtime import cache, machine
from tfgail.runtime.amounts import size_text

# It is part of every key, so an entry of another format is never read, and is evicted in time.
FORMAT_VERSION = 1
# Frames that keep their size are simply read into memory, if they take no more than this.
_MAX_UNCACHED_BYTES = 50_000_000
# All threads together hold about this much of full frames, and each reduces this much at once.
_DECODED_BYTES, _REDUCED_BYTES = 64_000_000, 4_000_000
_TIMED_FRAMES = 48


class Camera(Protocol):
    """How a network shrinks one array of the observation: a value of `Preprocessor.cameras`."""

    shape: Any
    dtype: Any

    @property
    def key(self) -> str: ...

    @property
    def is_reduced(self) -> bool: ...

    def reduce(self, frames: Any) -> Any: ...


def reduced(demonstrations: Demonstrations, cameras: Mapping[int, Camera]) -> Demonstrations:
    """Returns the episodes with their cameras' frames reduced, and any of them cheap to read.

    The result no longer fits the observation's spec, and suits only the owner of `cameras`.

    Args:
        demonstrations: Episodes that fit the observation's spec.
        cameras: The cameras, by the index of their array in the flattened observation.
    """
    return Decoding(demonstrations, cameras).run()


class _TracedCamera:
    """A camera whose `reduce` runs as a graph, which takes half the time on large frames."""

    def __init__(self, camera: Camera, frames: Any) -> None:
        self._camera, self.shape = camera, tuple(camera.shape)
        self.dtype = np.dtype(tf.as_dtype(camera.dtype).as_numpy_dtype)
        signature = [tf.TensorSpec([None, *frames.shape[1:]], frames.dtype)]
        self.reduce = tf.function(camera.reduce, input_signature=signature, autograph=False)

    @functools.cached_property
    def key(self) -> str:
        return self._camera.key


class _Video(NamedTuple):
    """One camera's frames in one episode, and the camera if it reduces them."""

    frames: Any
    camera: _TracedCamera | None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.frames), *self.camera.shape) if self.camera else self.frames.shape

    @property
    def dtype(self) -> np.dtype:
        return self.camera.dtype if self.camera else self.frames.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def key(self) -> str:
        reduction = self.camera and (self.camera.key, __version__)
        form = FORMAT_VERSION, self.shape, self.dtype.str, reduction
        return hashlib.sha256(repr(form).encode() + self.frames.content_key()).hexdigest()

    def blocks(self) -> Iterator[np.ndarray]:
        """Yields all frames in order, a few at a time."""
        frame_bytes = self.frames.nbytes // len(self.frames)
        count, at_once = (
            _DECODED_BYTES // machine.cores() // frame_bytes,
            _REDUCED_BYTES // frame_bytes,
        )
        for start in range(0, len(self.frames), count + 1):
            block = np.asarray(self.frames[start : start + count + 1])
            for part in np.split(block, range(at_once + 1, len(block), at_once + 1)):
                yield np.asarray(self.camera.reduce(part)) if self.camera else part


class Decoding:
    """The work of `reduced`. The constructor finds room in the cache, and decodes nothing.

    Attributes:
        frames: The number of frames that have yet to be decoded.
        nbytes: The bytes that all the frames take in the cache.
    """

    def __init__(self, demonstrations: Demonstrations, cameras: Mapping[int, Camera]) -> None:
        self._demonstrations = demonstrations
        first = leaves(demonstrations.episodes[0].observations)
        self._cameras = {i: _TracedCamera(x, first[i]) for i, x in cameras.items() if x.is_reduced}
        self._keys: dict[tuple[int, int], str] = {}
        self._videos: dict[str, _Video] = {}
        self._lease: Any = None
        on_disk = {
            (number, index): _Video(array, self._cameras.get(index))
            for number, episode in enumerate(demonstrations.episodes)
            for index, array in enumerate(leaves(episode.observations))
            if isinstance(array, Frames) and not isinstance(array, DecodedFrames)
        }
        if sum(x.nbytes for x in on_disk.values() if not x.camera) > _MAX_UNCACHED_BYTES:
            # Without room, frames that keep their size can be read one shuffle buffer at a time.
            with contextlib.suppress(cache.NoRoomError):
                self._claim(on_disk)
        if not self._lease and (smaller := {k: x for k, x in on_disk.items() if x.camera}):
            self._claim(smaller)
        self._missing = self._lease.missing if self._lease else []
        self.frames = sum(len(self._videos[key].frames) for key in self._missing)
        self.nbytes = sum(video.nbytes for video in self._videos.values())

    def _claim(self, videos: dict[tuple[int, int], _Video]) -> None:
        keys = dict(zip(videos, _on_all_cores(_Video.key, videos.values()), strict=True))
        by_key = {keys[place]: video for place, video in videos.items()}
        sizes = {key: video.nbytes for key, video in by_key.items()}
        self._lease = cache.Lease(cache.cache_folder() / "frames", sizes, "The decoded frames")
        self._keys, self._videos = keys, by_key

    def expected_seconds(self) -> float:
        """Times the first frames of a few videos on all cores, and scales that to all of them."""
        videos = [
            self._videos[key] for key in self._missing[: max(machine.cores(), len(self._cameras))]
        ]
        if not videos:
            return 0.0
        for video in videos:  # A camera's first call builds its graph.
            list(video._replace(frames=video.frames[:1]).blocks())
        samples = [video._replace(frames=video.frames[:_TIMED_FRAMES]) for video in videos]
        started = time.monotonic()
        count = sum(_on_all_cores(lambda video: sum(map(len, video.blocks())), samples))
        return (time.monotonic() - started) * self.frames / count

    def run(self) -> Demonstrations:
        """Decodes what the cache lacks, and returns the reduced episodes."""
        if self._missing:
            self._decode_missing()
        if not (self._cameras or self._keys):
            return self._demonstrations
        episodes = []
        for number, episode in enumerate(self._demonstrations.episodes):
            arrays = leaves(episode.observations)
            arrays = [self._reduced(number, index, array) for index, array in enumerate(arrays)]
            observations = tree.unflatten_as(episode.observations, arrays)
            episodes.append(dataclasses.replace(episode, observations=observations))
        return with_episodes(self._demonstrations, episodes)

    def _reduced(self, number: int, index: int, array: Any) -> Any:
        if key := self._keys.get((number, index)):
            video = self._videos[key]
            return DecodedFrames(video.shape, functools.partial(self._gather, key), video.dtype)
        camera = self._cameras.get(index)
        if camera is None or array.shape[1:] == camera.shape:
            return array
        return np.concatenate(list(_Video(array, camera).blocks()))

    def _decode_missing(self) -> None:
        LOGGER.info(
            "Decoding %s frames once. They take %s in %s, where later runs find them.",
            *(f"{self.frames:,}", size_text(self.nbytes), self._lease.folder),
        )
        stop, counting = threading.Event(), threading.Lock()

        def blocks(key: str) -> Iterator[bytes]:
            for block in self._videos[key].blocks():
                if stop.is_set():
                    raise CancelledError
                with counting:
                    bar.update(len(block))
                yield block.tobytes()

        def write(key: str) -> None:
            self._lease.write(key, functools.partial(blocks, key), stop)

        with tqdm(desc="Decoding", total=self.frames, unit=" frames", **_bar_options()) as bar:
            _on_all_cores(write, self._missing, stop)
        self._missing, self.frames = [], 0

    def _gather(self, key: str, rows: np.ndarray) -> np.ndarray:
        """Maps the file anew each time, so that neither its pages nor its descriptor are held."""
        video, path = self._videos[key], self._lease.path(key)
        if not path.exists():  # The user has emptied the cache.
            self._lease.write(key, lambda: (block.tobytes() for block in video.blocks()))
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(video.shape, video.dtype, mapped).take(rows, 0)


def _bar_options() -> dict[str, Any]:
    """A log gets a line every ten seconds, and a short job shows no bar."""
    return {"delay": 1, "mininterval": 0.2 if os.isatty(2) else 10, "dynamic_ncols": True}


def _on_all_cores(
    function: Callable[[Any], Any], items: Iterable[Any], stop: threading.Event | None = None
) -> list[Any]:
    """Maps in threads. The first error, or Ctrl-C, sets `stop` and drops what has not begun."""
    pool = ThreadPoolExecutor(machine.cores())
    try:
        futures = [pool.submit(function, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)
