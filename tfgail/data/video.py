"""Videos on disk, as `Frames`."""

import contextlib
import functools
import hashlib
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.core.frames import Frames
from tfgail.data import images

# To reach a frame that lies at most this many ahead, decoding goes on instead of seeking.
_MAX_SKIPPED_FRAMES = 16
# Each thread keeps the video that it read last open, as `cursor`.
_THREAD = threading.local()


def frames(path: Path, seconds: np.ndarray, fps: float, pixel_format: str = "rgb24") -> Frames:
    """Returns the frames of a video that lie at the rising times `seconds`, in its own size."""
    version, is_colour = _version(path), pixel_format == "rgb24"
    shape = (len(seconds), *_layout(*version)[:2], 3 if is_colour else 1)
    dtype = np.uint8 if is_colour else np.uint16

    def read(start: int, stop: int) -> np.ndarray:
        if _version(path) != version:
            raise UserError(f"The video {path} has changed since it was opened. Start again.")
        # A cursor that fails, or is interrupted, is not used again.
        cursor = vars(_THREAD).pop("cursor", None)
        if cursor is None or cursor.version != version:
            cursor = _Cursor(version, fps)
        found = np.empty((stop - start, *shape[1:]), dtype)
        for row, time in zip(found, seconds[start:stop], strict=True):
            row[...] = cursor.frame_at(time, pixel_format).reshape(row.shape)
        _THREAD.cursor = cursor
        return found

    def stored(start: int, stop: int) -> bytes:
        return _file_digest(*version) + seconds[start:stop].tobytes()

    return images.frames(shape, read, path, dtype, stored)


def missing_frames(path: Path, seconds: np.ndarray, fps: float) -> int:
    """Counts the times at which a video has no frame. It decodes nothing."""
    times = np.append(_frame_times(*_version(path)), np.inf)
    found = times[np.searchsorted(times, seconds - 0.5 / fps)]
    return int(np.count_nonzero(found > seconds + 0.75 / fps))


def pixel_format_of(path: Path) -> str:
    """Returns FFmpeg's name for the form in which a video stores its pixels."""
    return _layout(*_version(path))[2]


class _Cursor:
    """A position in an open video. Reading on from it decodes each frame once."""

    def __init__(self, version: tuple[Path, tuple[int, ...]], fps: float) -> None:
        self.version, self._fps = version, fps
        self._container = _open(version[0])
        weakref.finalize(self, self._container.close)
        self._stream = self._container.streams.video[0]
        self._stream.thread_count = 1  # Episodes are decoded side by side instead.
        self._reformatter = _av().video.reformatter.VideoReformatter()
        self._decoded: Iterator[Any] = iter(())
        self._frame: Any = None
        self._wanted = np.inf

    def frame_at(self, seconds: float, pixel_format: str) -> np.ndarray:
        # Time stamps are rounded, so a frame counts if it lies within half a frame.
        wanted = seconds - 0.5 / self._fps
        if not 0 <= wanted - self._wanted <= _MAX_SKIPPED_FRAMES / self._fps:
            self._container.seek(int(max(wanted, 0) / self._stream.time_base), stream=self._stream)
            self._decoded, self._frame = self._container.decode(self._stream), None
        self._wanted = wanted
        while self._frame is None or self._frame.time < wanted:
            if (frame := next(self._decoded, None)) is None:
                raise ValueError(f"there is no frame at {seconds:.3f} s")
            self._frame = frame
        return self._reformatter.reformat(self._frame, format=pixel_format).to_ndarray()


def _av() -> Any:
    return need("av", "data", "Reading video")


def _version(path: Path) -> tuple[Path, tuple[int, ...]]:
    status = path.stat()
    return path, (status.st_ino, status.st_size, status.st_mtime_ns)


def _open(path: Path) -> Any:
    # The container type is fixed, since a playlist in disguise could name other files.
    return _av().open(str(path), format="mp4")


@contextlib.contextmanager
def _stream(path: Path) -> Iterator[Any]:
    try:
        with _open(path) as container:
            yield container.streams.video[0]
    except _av().FFmpegError:
        raise UserError(f"the video {path} is damaged or cut short") from None


@functools.lru_cache(64)
def _layout(path: Path, version: object) -> tuple[int, int, str]:
    with _stream(path) as stream:
        return stream.height, stream.width, stream.pix_fmt


@functools.lru_cache(64)
def _frame_times(path: Path, version: object) -> np.ndarray:
    with _stream(path) as stream:
        packets = stream.container.demux(stream)
        stamps = [x.pts for x in packets if x.pts is not None and not x.is_discard]
        return np.sort(stamps) * float(stream.time_base)


@functools.lru_cache(64)
def _file_digest(path: Path, version: object) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
