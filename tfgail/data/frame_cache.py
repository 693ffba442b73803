"""Decodes the demonstrations' frames once, at the size that the networks read."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import mmap
import operator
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

    @property
    def form(self) -> str:
        return self.camera.key if self.camera else "whole"

    def key(self) -> str:
        form = FORMAT_VERSION, __version__, self.shape, self.dtype.str, self.form
        return hashlib.sha256(repr(form).encode() + self.frames.content_key()).hexdigest()

    def originals(self) -> Iterator[np.ndarray]:
        """Yields all frames at their own size, in order, a few at a time."""
        frame_bytes = self.frames.nbytes // len(self.frames)
        count = _DECODED_BYTES // machine.cores() // frame_bytes + 1
        at_once = _REDUCED_BYTES // frame_bytes + 1
        for start in range(0, len(self.frames), count):
            block = np.asarray(self.frames[start : start + count])
            yield from np.split(block, range(at_once, len(block), at_once))

    def reduce(self, frames: np.ndarray) -> np.ndarray:
        return np.asarray(self.camera.reduce(frames)) if self.camera else frames

    def blocks(self) -> Iterator[np.ndarray]:
        return map(self.reduce, self.originals())


class Decoding:
    """The work of `reduced`. The constructor finds room in the cache, and decodes nothing.

    Afterwards `Frames.decoded` gives the result for an episode's frames, and for any part of them,
    under the camera's `key`. No run evicts them while those frames live.

    Args:
        demonstrations: Episodes that fit the observation's spec.
        cameras: The cameras, by the index of their array in the flattened observation.
        summaries: Further cameras with small results, which are computed in the same pass.

    Attributes:
        frames: The number of frames that have yet to be decoded.
        nbytes: The bytes that all the frames take in the cache.
    """

    def __init__(
        self,
        demonstrations: Demonstrations,
        cameras: Mapping[int, Camera],
        summaries: Mapping[int, Camera] | None = None,
    ) -> None:
        self._demonstrations = demonstrations
        first = leaves(demonstrations.episodes[0].observations)
        self._cameras, self._summaries = (
            {index: _TracedCamera(x, first[index]) for index, x in given.items() if x.is_reduced}
            for given in (cameras, summaries or {})
        )
        self._videos: dict[str, _Video] = {}
        self._claimed: list[tuple[str, _Video]] = []
        # The keys that are written in each pass over a video. Only the first may be large.
        self._passes: list[list[str]] = []
        self._lease: Any = None
        on_disk = [
            (index, _Video(array, self._cameras.get(index)))
            for episode in demonstrations.episodes
            for index, array in enumerate(leaves(episode.observations))
            if isinstance(array, Frames) and not isinstance(array, DecodedFrames)
        ]
        on_disk = [(index, x) for index, x in on_disk if x.frames.decoded(x.form) is None]
        if sum(x.nbytes for _, x in on_disk if not x.camera) > _MAX_UNCACHED_BYTES:
            # Without room, frames that keep their size can be read one shuffle buffer at a time.
            with contextlib.suppress(cache.NoRoomError):
                self._claim(on_disk)
        if not self._lease and (smaller := [(index, x) for index, x in on_disk if x.camera]):
            self._claim(smaller)
        self.frames = sum(len(self._videos[keys[0]].frames) for keys in self._passes)
        self.nbytes = sum(video.nbytes for video in self._videos.values())

    def _claim(self, videos: list[tuple[int, _Video]]) -> None:
        def keyed(item: tuple[int, _Video]) -> dict[str, _Video]:
            (index, video), summaries = item, self._summaries
            forms = [video] + [video._replace(camera=summaries.get(index))] * (index in summaries)
            return {form.key(): form for form in forms}

        groups = _on_all_cores(keyed, videos)
        claimed = [pair for group in groups for pair in group.items()]
        sizes = {key: video.nbytes for key, video in claimed}
        self._lease = cache.Lease(cache.cache_folder() / "frames", sizes, "The decoded frames")
        self._claimed, self._videos, missing = claimed, dict(claimed), set(self._lease.missing)
        for group in groups:
            if keys := [key for key in group if key in missing]:
                self._passes.append(keys)
                missing -= set(keys)  # Two episodes may be the same.

    def expected_seconds(self) -> float:
        """Times the first frames of a few videos on all cores, and scales that to all of them."""
        passes = self._passes[: max(machine.cores(), len(self._cameras))]
        if not passes:
            return 0.0

        def sample(count: int, keys: list[str]) -> int:
            videos = [self._videos[key] for key in keys]
            first = _Video(videos[0].frames[:count], None)
            for block, video in itertools.product(first.originals(), videos):
                video.reduce(block)
            return len(first.frames)

        _on_all_cores(functools.partial(sample, 1), passes)  # The first call builds the graphs.
        started = time.monotonic()
        count = sum(_on_all_cores(functools.partial(sample, _TIMED_FRAMES), passes))
        return (time.monotonic() - started) * self.frames / count

    def run(self) -> Demonstrations:
        """Decodes what the cache lacks, and returns the reduced episodes."""
        if self._passes:
            self._decode_missing()
        for key, video in self._claimed:
            gather = functools.partial(_gather, self._lease, key, video)
            video.frames.remember(video.form, DecodedFrames(video.shape, gather, video.dtype))
        episodes, is_changed = [], False
        for episode in self._demonstrations.episodes:
            before = leaves(episode.observations)
            after = [self._reduced(index, array) for index, array in enumerate(before)]
            if any(map(operator.is_not, before, after)):
                observations, is_changed = tree.unflatten_as(episode.observations, after), True
                episode = dataclasses.replace(episode, observations=observations)
            episodes.append(episode)
        return with_episodes(self._demonstrations, episodes) if is_changed else self._demonstrations

    def _reduced(self, index: int, array: Any) -> Any:
        video = _Video(array, camera := self._cameras.get(index))
        if isinstance(array, Frames) and (found := array.decoded(video.form)) is not None:
            return found
        if camera is None or array.shape[1:] == camera.shape:
            return array
        return np.concatenate(list(video.blocks()))

    def _decode_missing(self) -> None:
        LOGGER.info(
            "Decoding %s frames once. They take %s in %s, where later runs find them.",
            *(f"{self.frames:,}", size_text(self.nbytes), self._lease.folder),
        )
        stop, counting = threading.Event(), threading.Lock()

        def write(keys: list[str]) -> None:
            video, kept = self._videos[keys[0]], {key: list[np.ndarray]() for key in keys[1:]}

            def blocks() -> Iterator[np.ndarray]:
                for block in video.originals():
                    if stop.is_set():
                        raise CancelledError
                    for key, results in kept.items():
                        results.append(self._videos[key].reduce(block))
                    with counting:
                        bar.update(len(block))
                    yield video.reduce(block)

            _write(self._lease, keys[0], blocks(), stop)
            for key, results in kept.items():  # There are none if another run made that pass.
                _write(self._lease, key, results or self._videos[key].blocks(), stop)

        with tqdm(desc="Decoding", total=self.frames, unit=" frames", **_bar_options()) as bar:
            _on_all_cores(write, self._passes, stop)
        self._passes, self.frames = [], 0


def _write(
    lease: cache.Lease, key: str, blocks: Iterable[np.ndarray], stop: threading.Event | None = None
) -> None:
    lease.write(key, (block.tobytes() for block in blocks), stop)


def _gather(lease: cache.Lease, key: str, video: _Video, rows: np.ndarray) -> np.ndarray:
    """Maps the file anew each time, so that neither its pages nor its descriptor are held."""
    if not (path := lease.path(key)).exists():  # The user has emptied the cache.
        _write(lease, key, video.blocks())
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
