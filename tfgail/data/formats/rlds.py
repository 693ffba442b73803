"""RLDS data sets, as TensorFlow Datasets writes them: one episode to a record."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.data import images
from tfgail.data.names import role_of
from tfgail.data.request import Request
from tfgail.data.table import Columns, Scope, Table, flattened, table_of

_OWN_CLASSES = "tensorflow_datasets.core.features."
# A record's length and its checksum come before it, and the record's checksum after.
_BEFORE, _AFTER = 12, 4


def recognises(folder: Path) -> bool:
    """Returns whether TensorFlow Datasets wrote `folder`."""
    return (folder / "features.json").is_file() and (folder / "dataset_info.json").is_file()


def read(folder: Path, request: Request) -> Iterator[Table]:
    """Yields a table for each episode."""
    request.note("Format", "RLDS")
    for index, steps in enumerate(_records(folder, request)):
        yield episode_table(steps, index, request)


def episode_table(steps: Columns, index: int, request: Request) -> Table:
    """By default an instruction joins the observations, and its embedding does not."""
    steps = {
        name: functools.partial(_instruction, load) if name.endswith("instruction") else load
        for name, load in steps.items()
    }
    if "observations" not in request.choices:
        steps = _with_instruction(steps)
    return Table(steps, Scope.EPISODE, f"episode {index}", axes="time", typed=True, rlds=True)


def _instruction(load: Any) -> Any:
    """Language Table stores its text as UTF-8 bytes in integers, padded with zeros."""
    codes = load()
    if codes.dtype.kind not in "iu" or codes.ndim != 2 or not 0 <= codes.min() <= codes.max() < 256:
        return codes
    try:
        texts = [row.astype(np.uint8).tobytes().rstrip(b"\0").decode() for row in codes]
    except UnicodeDecodeError:
        return codes
    return np.array(texts, object) if all(text.isprintable() for text in texts) else codes


def _with_instruction(steps: Columns) -> Columns:
    texts = [name for name in steps if name.endswith("language_instruction")]
    if not texts:
        return steps
    kept = {  # Outside the observation, an embedding is reported as left out.
        name.removeprefix("observation/") if name.endswith("language_embedding") else name: load
        for name, load in steps.items()
    }
    if "observation" in kept:
        kept["observation/state"] = kept.pop("observation")
    kept[f"observation/{texts[0].removeprefix('observation/')}"] = kept.pop(texts[0])
    return kept


def _records(folder: Path, request: Request) -> Iterator[Columns]:
    import tensorflow as tf

    tfds = need("tensorflow_datasets", "data", "Reading RLDS")
    described = json.loads((folder / "features.json").read_bytes())
    # TensorFlow Datasets would import whichever module a class name gives.
    for name in re.findall(
        r'"(?:pythonClassName|python_class_name|type)": "([^"]*)"', json.dumps(described)
    ):
        if not name.startswith(_OWN_CLASSES):
            raise UserError(f"features.json names {name!r}, and tfgail runs no code from a file")
    features = tfds.features.FeatureConnector.from_json(described)
    if "steps" not in features:
        raise UserError(f"its records have no 'steps', so it is not RLDS; they hold {[*features]}")
    leaf_features = _leaf_features(features["steps"].feature, tfds)
    pictures = {
        name: feature
        for name, feature in leaf_features.items()
        if isinstance(feature, tfds.features.Image)
    }
    rest = {
        name: tfds.features.Sequence(feature)
        for name, feature in leaf_features.items()
        if name not in pictures
    }
    outcomes = {  # Such as "episode_metadata/success"
        name: feature
        for name, feature in _leaf_features(features, tfds).items()
        if role_of(name.rpartition("/")[2]) in ("success", "failure")
    }
    parser = tfds.features.FeaturesDict({f"steps/{name}": x for name, x in rest.items()} | outcomes)

    for path in _shards(folder, request):
        offset = 0
        records = tf.data.TFRecordDataset(str(request.opening(path)))
        for record, values in records.map(
            lambda r: (r, parser.deserialize_example(r))
        ).as_numpy_iterator():
            steps = {name.removeprefix("steps/"): x for name, x in values.items()}
            count, place = len(steps[next(iter(rest))]), (path, offset + _BEFORE, len(record))
            columns = table_of(steps, request).columns
            for name, feature in pictures.items():
                read_rows = functools.partial(_pictures, *place, f"steps/{name}")
                columns[name] = functools.partial(_frames, count, feature, read_rows, path)
            offset += _BEFORE + len(record) + _AFTER
            yield columns


def _leaf_features(feature: Any, tfds: Any) -> dict[str, Any]:
    def opened(part: Any) -> Any:
        is_dict = isinstance(part, tfds.features.FeaturesDict)
        return {key: opened(value) for key, value in part.items()} if is_dict else part

    return {name[1:]: leaf for name, leaf in flattened(opened(feature), "").items()}


def _shards(folder: Path, request: Request) -> list[Path]:
    splits = json.loads((folder / "dataset_info.json").read_bytes())["splits"]
    sizes = {split["name"]: len(split["shardLengths"]) for split in splits}
    name = request.split_among(list(sizes), "train" if "train" in sizes else next(iter(sizes)))
    return [
        x for each in ([name] if name else sizes) for x in _of_split(folder, each, sizes, request)
    ]


def _of_split(folder: Path, name: str, sizes: dict[str, int], request: Request) -> list[Path]:
    pattern = re.compile(
        rf"-{re.escape(name)}\.tfrecord(-\d+-of-\d+)?$"
    )  # Not a ".gstmp" beside it
    shards = sorted(path for path in folder.iterdir() if pattern.search(path.name))
    if not shards:
        raise UserError(f"none of the {sizes[name]} TFRecord files of the split {name!r} is there")
    if len(shards) < sizes[name]:
        request.warn(f"Only {len(shards)} of the {sizes[name]} files of {name!r} are there.")
    return shards


def _frames(count: int, feature: Any, read_rows: Any, path: Path) -> Any:
    frames = images.encoded(count, read_rows, path)
    if feature.np_dtype == np.float32:  # The four bytes of each float are stored as RGBA.
        return frames.map(lambda rows: np.ascontiguousarray(rows).view("<f4"))
    return frames


def _pictures(path: Path, offset: int, size: int, key: str, start: int, stop: int) -> list[bytes]:
    import tensorflow as tf

    example = tf.train.Example.FromString(
        np.fromfile(path, np.uint8, size, offset=offset).tobytes()
    )
    return example.features.feature[key].bytes_list.value[start:stop]
