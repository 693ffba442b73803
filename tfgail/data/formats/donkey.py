"""Donkey Car's tubs: a camera's images, with the driver's steering and throttle."""

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError
from tfgail.data.formats import json_files
from tfgail.data.request import Request, inside
from tfgail.data.table import Scope, Table, natural_key, table_of

_CAMERA, _ACTIONS = "cam/image_array", ("user/angle", "user/throttle")
_CLOCKS = ("_timestamp_ms", "milliseconds")
# The car records only while it has throttle. After a pause this long, it may be anywhere.
_PAUSE_MILLISECONDS = 1000


def recognises(folder: Path) -> bool:
    """Returns whether `folder` is a tub, of version 2 or 1."""
    layouts = (("manifest.json", "*.catalog"), ("meta.json", "record_*.json"))
    return any((folder / name).is_file() and any(folder.glob(x)) for name, x in layouts)


def read(folder: Path, request: Request) -> Iterator[Table]:
    """Yields a table for each stretch of driving that no pause or deleted record breaks."""
    request.note("Format", "Donkey Car tub")
    is_new = (folder / "manifest.json").is_file()
    records = _catalogued(folder, request) if is_new else _single_files(folder, request)
    driven = [x for x in records if x.get("user/mode", "user") == "user"]
    if "actions" not in request.choices and len(driven) < len(records):
        request.report(
            f"{len(records) - len(driven):,} of {len(records):,} records are left out, since the "
            "autopilot was driving. --column actions=NAMES reads all records."
        )
        records = driven
    if not records:
        raise UserError("all its records are deleted, or were driven by the autopilot")
    breaks = [i + 1 for i, pair in enumerate(itertools.pairwise(records)) if _is_broken(*pair)]
    for start, stop in itertools.pairwise([0, *breaks, len(records)]):
        stretch = records[start:stop]
        fields = {
            "timestamp_ms" if key in _CLOCKS else key: [record.get(key) for record in stretch]
            for key in stretch[0]
            if key != "timestamp" or not stretch[0].keys() & _CLOCKS
        }
        name = f"records {stretch[0]['_index']} to {stretch[-1]['_index']}"
        yield table_of(
            fields,
            request,
            scope=Scope.EPISODE,
            place=name,
            name=name,
            axes="time",
            defaults={"observations": (_CAMERA,), "actions": _ACTIONS},
            folder=folder / "images" if is_new else folder,
        )


def _catalogued(folder: Path, request: Request) -> list[dict[str, Any]]:
    """The manifest's last line lists the catalogs, and the records that the user deleted."""
    manifest = json.loads((folder / "manifest.json").read_bytes().splitlines()[-1])
    load = functools.partial(json_files.documents, request=request)
    records = [x for name in manifest["paths"] for x in load(inside(folder, name))]
    deleted = set(manifest.get("deleted_indexes", ()))
    if deleted:
        request.note("Left out", f"{len(deleted):,} records that are marked as deleted")
    return [record for record in records if record["_index"] not in deleted]


def _single_files(folder: Path, request: Request) -> list[dict[str, Any]]:
    excluded = folder / ".exclude"
    deleted = set(excluded.read_text().split()) if excluded.is_file() else set()
    return [
        json_files.load(path, request) | {"_index": int(number)}
        for path in sorted(folder.glob("record_*.json"), key=natural_key)
        if (number := path.stem.removeprefix("record_")) not in deleted
    ]


def _is_broken(record: dict[str, Any], following: dict[str, Any]) -> bool:
    pause = max(abs(following.get(key, 0) - record.get(key, 0)) for key in _CLOCKS)
    return (
        following["_index"] != record["_index"] + 1
        or following.get("_session_id") != record.get("_session_id")
        or pause > _PAUSE_MILLISECONDS
    )
