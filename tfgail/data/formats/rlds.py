"""RLDS data sets, as TensorFlow Datasets writes them: one episode to a record."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.episode import Episode, leaves, rows
from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.data import cutting, images
from tfgail.data.columns import Columns, columns_of, flattened, roles
from tfgail.data.request import Request

_OWN_CLASSES = "tensorflow_datasets.core.features."
# A record's length and its checksum come before it, and the record's checksum after.
_BEFORE, _AFTER = 12, 4


def recognises(folder: Path) -> bool:
    return (folder / "features.json").is_file() and (folder / "dataset_info.json").is_file()


def read(folder: Path, request: Request) -> list[Episode]:
    episodes = []
    for index, steps in enumerate(_records(folder, request)):
        with cutting.blaming(f"episode {index}"):
            episodes.append(episode_of(steps, request))
    return episodes


def episode_of(steps: Columns, request: Request) -> Episode:
    """A step that `is_last` holds the final observation, and no valid action or reward.

    By default an instruction joins the observations, and its embedding does not.
    """
    if "observations" not in request.choices:
        steps = _with_instruction(steps)
    table = roles(steps, request)
    count = len(leaves(table["observations"])[0])
    terminated = np.any(table.get("terminals", False))
    if count > 1 and np.ravel(table.get("episode_ends", False))[-1]:
        count -= 1
    return Episode(
        table["observations"],
        rows(table["actions"], slice(count)) if "actions" in table else None,
        rewards=table["rewards"][:count] if "rewards" in table else None,
        terminated=bool(terminated),
        truncated=True,
    )


def _with_instruction(steps: Columns) -> Columns:
    texts = [name for name in steps if name.endswith("language_instruction")]
    if not texts:
        return steps
    kept = {name: load for name, load in steps.items() if not name.endswith("language_embedding")}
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
        name: feature.shape
        for name, feature in leaf_features.items()
        if isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8
    }
    rest = {
        name: tfds.features.Sequence(feature)
        for name, feature in leaf_features.items()
        if name not in pictures and not isinstance(feature, tfds.features.Image)
    }
    parser = tfds.features.FeaturesDict({f"steps/{name}": x for name, x in rest.items()})

    for path in _shards(folder, request):
        offset = 0
        records = tf.data.TFRecordDataset(str(request.opening(path)))
        for record, values in records.map(
            lambda r: (r, parser.deserialize_example(r))
        ).as_numpy_iterator():
            steps = {name.removeprefix("steps/"): x for name, x in values.items()}
            count, place = len(next(iter(steps.values()))), (path, offset + _BEFORE, len(record))
            columns = columns_of(steps, request)
            for name, shape in pictures.items():
                read_rows = functools.partial(_pictures, *place, f"steps/{name}")
                columns[name] = functools.partial(_frames, count, shape, read_rows, path)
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
    name = request.split or ("train" if "train" in sizes else next(iter(sizes)))
    if name not in sizes:
        raise UserError(f"it has no split {name!r}; it has {list(sizes)}")
    shards = sorted(path for path in folder.iterdir() if f"-{name}.tfrecord" in path.name)
    if len(shards) < sizes[name]:
        raise UserError(f"only {len(shards)} of the {sizes[name]} files of {name!r} are there")
    return shards


def _frames(count: int, shape: Any, read_rows: Any, path: Path) -> Any:
    if None in shape:
        shape = images.shape_of(read_rows(0, 1)[0])
    return images.encoded(count, shape, read_rows, path)


def _pictures(path: Path, offset: int, size: int, key: str, start: int, stop: int) -> list[bytes]:
    import tensorflow as tf

    example = tf.train.Example.FromString(
        np.fromfile(path, np.uint8, size, offset=offset).tobytes()
    )
    return example.features.feature[key].bytes_list.value[start:stop]
