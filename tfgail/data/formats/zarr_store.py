"""Zarr stores and their zips, such as the replay buffers of Diffusion Policy and UMI."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.data import images
from tfgail.data.names import role_of
from tfgail.data.request import Request
from tfgail.data.table import Table

# Other codecs, such as "pickle", could run code from the file.
_CODECS = {"blosc", "zlib", "gzip", "bz2", "lzma", "zstd", "lz4", "delta", "shuffle", "vlen-utf8"}
_CODECS |= {"fixedscaleoffset", "quantize", "bitround", "packbits", "crc32", "adler32"}
_IMAGE_CODECS = {f"imagecodecs_{name}" for name in ("jpegxl", "jpeg2k", "jpeg", "png", "webp")}


def recognises(folder: Path) -> bool:
    """Returns whether `folder` is the root of a zarr group."""
    markers = (".zgroup", "zarr.json")
    is_group, has_parent = (
        any((x / m).is_file() for m in markers) for x in (folder, folder.resolve().parent)
    )
    return is_group and not has_parent


def read(path: Path, request: Request) -> Iterator[Table]:
    """Yields a store's arrays. Those under `data/` and `meta/` lose that prefix."""
    request.note("Format", "zarr")
    zarr = need("zarr", "data", "Reading zarr")
    store = zarr.DirectoryStore(path.resolve()) if path.is_dir() else zarr.ZipStore(path, mode="r")
    if path.is_dir():
        found = [str(x.relative_to(path)) for x in _metadata_files(path)]
    else:
        found = [key for key in store if key.endswith(".zarray") and "__MACOSX" not in key]
    if not found:
        raise UserError("it has no arrays in zarr's format 2. Save it with zarr_format=2")
    keys = sorted(key.removesuffix(".zarray").rstrip("/") for key in found)
    # A zip may hold the store's folder, and not just its content.
    prefix = next(
        (key.split("meta/episode_ends")[0] for key in keys if "meta/episode_ends" in key), ""
    )
    names = {
        key.removeprefix(prefix).removeprefix("data/").removeprefix("meta/"): key for key in keys
    }
    described = {name: json.loads(store[f"{key}/.zarray"]) for name, key in names.items()}
    columns = {
        name: functools.partial(_array, zarr, store, key, described[name], path, request)
        for name, key in names.items()
    }
    defaults = {}
    if not any(role_of(name.split("/")[0]) == "observations" for name in names):
        # UMI names each sensor, and keeps the demonstration's goal beside them.
        sensors = [x for x, key in names.items() if key.startswith(f"{prefix}data/")]
        defaults["observations"] = tuple(x for x in sensors if not role_of(x) and "_demo_" not in x)
    shapes = {name: tuple(metadata["shape"]) for name, metadata in described.items()}
    yield Table(dict(columns), shapes=shapes, defaults=defaults)


def _metadata_files(folder: Path) -> Iterator[Path]:
    if (folder / ".zarray").is_file():
        yield folder / ".zarray"
    elif (folder / ".zgroup").is_file():
        for below in folder.iterdir():
            yield from _metadata_files(below) if below.is_dir() else ()


def _array(zarr: Any, store: Any, key: str, metadata: Any, path: Path, request: Request) -> Any:
    codecs = {x["id"] for x in [metadata.get("compressor"), *(metadata.get("filters") or ())] if x}
    if unknown := codecs - _CODECS - _IMAGE_CODECS:
        raise UserError(f"{key!r} uses the codec {min(unknown)!r}, which tfgail does not run")
    if codecs & _IMAGE_CODECS:
        need("imagecodecs.numcodecs", "data", "Reading these images").register_codecs(verbose=False)
    array = zarr.Array(store, key, read_only=True)
    if array.nchunks_initialized < array.nchunks:  # Zarr fills in the chunks that are absent.
        request.warn(
            f"Some chunks of {key!r} are absent, and are read as {array.fill_value}. If it was "
            "not written that way, the copy is incomplete."
        )
        request.spend(array.nbytes * (1 - array.nchunks_initialized / array.nchunks), key)
    request.spend_on(array.chunks, array.dtype, key)
    if images.may_hold_images(array.shape, array.dtype):
        return images.frames(array.shape, lambda start, stop: array[start:stop], path, array.dtype)
    request.spend(array.nbytes, key)
    return array[...]
