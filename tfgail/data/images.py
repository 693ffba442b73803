"""Images on disk, as `Frames`."""

import functools
import hashlib
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfgail.core.errors import UserError
from tfgail.core.frames import Frames, has_image_shape

# Frames are read many at a time, so no limit on a whole file's size bounds one of them.
_MAX_FRAME_BYTES = 50_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff", b"II*\0", b"MM\0*")


def may_hold_images(shape: Sequence[int], dtype: Any) -> bool:
    """Returns whether a reader should leave an array on disk, since its rows may be images."""
    if np.dtype(dtype).kind not in "uif" or 0 in shape:
        return False
    if len(shape) == 3:
        return np.dtype(dtype) in (np.uint8, np.uint16) and min(shape[1:]) >= 32
    last = tuple(shape[-3:])
    return len(shape) > 3 and (has_image_shape(last) or has_image_shape(last[::-1]))


def is_encoded(data: bytes) -> bool:
    """Returns whether `data` starts like a PNG, JPEG or TIFF file."""
    return data.startswith(_SIGNATURES)


def frames(
    shape: Sequence[int],
    read: Callable[[int, int], Any],
    where: object,
    dtype: Any = np.uint8,
    stored: Callable[[int, int], bytes] | None = None,
    chunks: Callable[[int, int], bytes] | None = None,
) -> Frames:
    """Wraps `read`, so that a file that turns out to be damaged is named, however late."""
    dtype = np.dtype(dtype).newbyteorder("=")
    if math.prod(shape[1:][-3:]) * dtype.itemsize > _MAX_FRAME_BYTES:
        raise UserError(f"its images have shape {shape[1:]}, and the limit is 50 MB for each")

    def guarded(function: Callable[[int, int], Any], start: int, stop: int) -> Any:
        try:
            return function(start, stop)
        except (UserError, MemoryError):
            raise
        except FileNotFoundError as error:
            raise UserError(f"The image file {error.filename} is missing.") from error
        except Exception as error:  # Each decoder has its own exceptions.
            raise UserError(
                f"The images in {where} are damaged or cut short ({type(error).__name__}: {error})."
            ) from error

    def checked(start: int, stop: int) -> np.ndarray:
        values = np.asarray(read(start, stop), dtype).reshape(stop - start, *shape[1:])
        if dtype.kind == "f" and not np.isfinite(values).all():
            raise UserError(f"The images in {where} hold NaN or infinity.")
        return values

    identities = (x and functools.partial(guarded, x) for x in (stored, chunks))
    return Frames(tuple(shape), functools.partial(guarded, checked), dtype, *identities)


def encoded(count: int, read: Callable[[int, int], Any], where: object) -> Frames:
    """Returns the frames that `read` gives as image files. The first sets the shape and dtype."""
    try:
        first = _decoded(read(0, 1)[0])
    except (OSError, SyntaxError) as error:
        raise UserError(f"the first image in {where} cannot be decoded ({error})") from None
    shape, dtype = first.shape, first.dtype

    def decode(data: Any) -> np.ndarray:
        image = _decoded(data)
        if image.shape != shape:
            raise UserError(f"The images in {where} differ in shape: {shape} and {image.shape}.")
        return image

    return frames(
        (count, *shape),
        lambda start, stop: [decode(data) for data in read(start, stop)],
        where,
        dtype,
        lambda start, stop: b"".join(hashlib.sha256(x).digest() for x in read(start, stop)),
    )


def _decoded(data: Any) -> np.ndarray:
    """Returns [height, width, channels] with the file's own values, so depth stays 16-bit."""
    with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        if image.height * image.width * len(image.getbands()) > _MAX_FRAME_BYTES:
            raise UserError(f"an image is {image.size}, and the limit is 50 MB for each")
        mode = {"P": "RGB", "CMYK": "RGB", "YCbCr": "RGB", "1": "L"}.get(image.mode)
        return np.atleast_3d(np.asarray(image.convert(mode) if mode else image))


def from_files(paths: Sequence[Path]) -> Frames:
    """Returns the frames that lie in one image file each."""

    def read(start: int, stop: int) -> list[bytes]:
        return [path.read_bytes() for path in paths[start:stop]]

    return encoded(len(paths), read, paths[0].parent)


def png(image: np.ndarray) -> bytes:
    """Returns a uint8 image as the bytes of a PNG file."""
    stream = io.BytesIO()
    picture = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    picture.save(stream, "PNG", compress_level=3)
    return stream.getvalue()
