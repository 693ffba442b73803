"""Pictures and videos on disk, as `Frames`."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.core.frames import Frames

# Frames are read many at a time, so no limit on a whole file's size bounds one of them.
_MOST_BYTES = 50_000_000


def frames(shape: Sequence[int], read: Callable[[int, int], Any], where: object) -> Frames:
    """Wraps `read` so that a file that turns out to be damaged is named, however late."""
    if np.prod(shape[1:], dtype=float) > _MOST_BYTES:
        raise UserError(f"its images have shape {shape[1:]}, and the limit is 50 MB for each")

    def checked(start: int, stop: int) -> np.ndarray:
        try:
            return np.asarray(read(start, stop), np.uint8).reshape(stop - start, *shape[1:])
        except UserError:
            raise
        # Each decoder has its own exceptions.
        except Exception as error:
            raise UserError(
                f"The images in {where} are damaged or cut short ({type(error).__name__}: {error})."
            ) from error

    return Frames(tuple(shape), checked)


def encoded(
    count: int, shape: Sequence[int], read: Callable[[int, int], Any], where: object
) -> Frames:
    """Frames that `read` gives as PNG or JPEG files."""

    def decode(data: Any) -> np.ndarray:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG")) as image:
            if (image.height, image.width) != tuple(shape[:2]):
                raise ValueError(f"one is {image.height} x {image.width}, and not {shape[:2]}")
            return np.asarray(image)

    return frames((count, *shape), lambda *span: [decode(x) for x in read(*span)], where)


def png(image: np.ndarray) -> bytes:
    stream = io.BytesIO()
    picture = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    picture.save(stream, "PNG", compress_level=3)
    return stream.getvalue()


def video(path: Path, shape: Sequence[int], fps: float, from_seconds: float = 0.0) -> Frames:
    """`shape[0]` frames of the video at `path`, starting at `from_seconds`."""

    def read(start: int, stop: int) -> list[np.ndarray]:
        av = need("av", "data", "Reading video")
        # Half a frame early, since time stamps are rounded.
        begin, found = from_seconds + (start - 0.5) / fps, []
        # A fixed container type, since a playlist in disguise could name other files.
        with av.open(str(path), format="mp4") as container:
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            container.seek(int(max(begin, 0) / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if frame.time >= begin:
                    found.append(frame.to_ndarray(format="rgb24"))
                if len(found) == stop - start:
                    return found
        raise ValueError(f"frame {start + len(found)} of {shape[0]} is missing")

    return frames(shape, read, path)


def shape_of(data: bytes) -> tuple[int, int, int]:
    with Image.open(io.BytesIO(data), formats=("PNG", "JPEG")) as image:
        return image.height, image.width, len(image.getbands())
