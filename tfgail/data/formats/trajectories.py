"""TF-Agents' `Trajectory` and `Transition`: in memory, in a `tf.data.Dataset`, or in TFRecords."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.utils import example_encoding, example_encoding_dataset

from tfgail.core import ends, specs
from tfgail.core.episode import concatenate, each, rows, shapes
from tfgail.core.errors import UserError
from tfgail.data.formats import objects, rlds
from tfgail.data.interpret import trajectory_order
from tfgail.data.request import Request
from tfgail.data.table import Scope, Table, table_of

_RECORDS_PER_BATCH = 256


def read_records(paths: list[Path], request: Request) -> Iterator[Table]:
    """Reads the files of `TFRecordObserver`. An episode may go on from one into the next."""
    request.note("Format", "TF-Agents TFRecords")
    batches = []
    for path in paths:
        spec = example_encoding_dataset.parse_encoded_spec_from_file(f"{path}.spec")
        request.spend(_RECORDS_PER_BATCH * specs.size(spec), f"{path.name}.spec")
        decode = example_encoding.get_example_decoder(spec, batched=True)
        records = tf.data.TFRecordDataset(str(request.opening(path))).batch(_RECORDS_PER_BATCH)
        batches += [_fields(batch) for batch in records.map(decode)]
    if batches and batches[0]["step_type"].ndim > 1:  # Each record is a window or a batch.
        batches = [rows(x, index) for x in batches for index in range(len(x["step_type"]))]
        return _tables(batches, request)
    return _tables(batches, request, is_batch=False)


def read(
    source: Any, request: Request, *, ordered: bool = True, is_batch: bool | None = None
) -> Iterator[Table]:
    """Reads one item or many, whose leading axes are [], [T], [B], [B, T] or [T, B].

    Args:
        source: An item, a list of them, or a `tf.data.Dataset`.
        request: The options and the budget.
        ordered: Whether an item may continue the one before it.
        is_batch: False if an item's one leading axis is known to be time.
    """
    if isinstance(source, tf.data.Dataset):
        if source.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise UserError("the data set never ends; cut it with take()")
        if isinstance(source.element_spec, Mapping):
            return _read_dicts(source, request)
    items = []
    for item in [source] if is_item(source) else source:
        if not is_item(item) and isinstance(item, tuple):  # A replay buffer adds its own info.
            item = next(filter(is_item, item), item)
        if not is_item(item):
            raise UserError(f"it holds a {type(item).__name__}, not a Trajectory or a Transition")
        items.append(_fields(item))
        request.spend(sum(x.nbytes + 200 for x in tree.flatten(items[-1])), "the trajectories")
    return _tables(items, request, ordered=ordered, is_batch=is_batch)


def is_item(item: Any) -> bool:
    """Returns whether `item` is a `Trajectory` or a `Transition`."""
    return hasattr(item, "next_step_type") or hasattr(item, "next_time_step")


def _read_dicts(source: tf.data.Dataset, request: Request) -> Iterator[Table]:
    def arrays(nest: Any) -> Any:
        nest = tree.map_structure(np.asarray, nest)
        request.spend(sum(x.nbytes + 200 for x in tree.flatten(nest)), "the data set")
        return nest

    if "steps" not in source.element_spec:
        items = [tree.map_structure(lambda x: x[()], arrays(item)) for item in source]
        yield from objects.read(items, request)
        return
    for index, item in enumerate(source):
        steps = concatenate([arrays(batch) for batch in item["steps"].batch(1024)])
        yield rlds.episode_table(table_of(steps, request).columns, index, request)


def _fields(item: Any) -> dict[str, Any]:
    """Returns an item's arrays by name. `later` is the next observation, if the item has it."""
    if hasattr(item, "next_time_step"):
        now, after = item.time_step, item.next_time_step
        fields = (now, item.action_step.action, after, after.step_type, after.observation)
    else:
        fields = (item, item.action, item, item.next_step_type, ())
    now, action, after, next_step_type, later = fields
    return _plain(
        {
            "step_type": now.step_type,
            "observation": now.observation,
            "action": action,
            "reward": after.reward,
            "discount": after.discount,
            "next_step_type": next_step_type,
            "later": later,
        }
    )


def _plain(nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: _plain(part) for key, part in nest.items()}
    return tuple(map(_plain, nest)) if isinstance(nest, tuple) else np.asarray(nest)


def _tables(
    items: list[dict[str, Any]],
    request: Request,
    *,
    ordered: bool = True,
    is_batch: bool | None = None,
) -> Iterator[Table]:
    def step_shapes(item: dict[str, Any]) -> str:
        rank = item["step_type"].ndim
        return shapes(
            each(lambda x: np.empty((0, *x.shape[rank:])), (item["observation"], item["action"]))
        )

    if not items:
        return
    if (first := step_shapes(items[0])) != (last := step_shapes(items[-1])):
        raise UserError(f"its first observation and action have shape {first}, and its last {last}")
    request.dtypes = [x.dtype for x in tree.flatten((items[0]["observation"], items[0]["action"]))]
    request.note("Cut by", "the step types")
    count = itertools.count()
    for stream in trajectory_order.streams(items, request, ordered=ordered, is_batch=is_batch):
        for arrays in _episodes(stream):
            table = table_of(arrays, request, scope=Scope.EPISODE, axes="time", typed=True)
            table.place = f"episode {next(count)}"
            yield table


def _episodes(steps: dict[str, Any]) -> Iterator[dict[str, Any]]:
    real = ends.is_step(steps["step_type"])
    closes = steps["next_step_type"] == ends.LAST
    opens = (steps["step_type"] == ends.FIRST) | np.append(True, (closes | ~real)[:-1])
    for start, stop in itertools.pairwise([*np.flatnonzero(opens), len(real)]):
        stop = start + real[start:stop].sum()
        if stop == start:
            continue
        part = rows(steps, slice(start, stop))
        arrays = {
            "observations": _named_parts(part["observation"]),
            "actions": _named_parts(part["action"]),
            "rewards": part["reward"],
            "terminals": ends.is_termination(part["next_step_type"], part["discount"]),
            "timeouts": closes[stop - 1],
        }
        if tree.flatten(part["later"]):
            arrays["next_observations"] = _named_parts(part["later"])
        elif stop < len(real) and not real[stop]:  # A boundary holds the final observation.
            arrays["observations"] = _named_parts(
                rows(steps["observation"], slice(start, stop + 1))
            )
        yield arrays


def _named_parts(nest: Any) -> Any:
    """Gives a tuple's parts names, so that they are not taken for the rows of one array."""
    if isinstance(nest, tuple):
        nest = {f"_index_{index}": part for index, part in enumerate(nest)}
    return {key: _named_parts(x) for key, x in nest.items()} if isinstance(nest, dict) else nest
