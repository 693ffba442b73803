"""TF-Agents' `Trajectory` and `Transition`: in memory, in a `tf.data.Dataset`, or in TFRecords."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.utils import example_encoding, example_encoding_dataset

from tfgail.core import ends, specs
from tfgail.core.episode import Episode, concatenate, rows
from tfgail.core.errors import UserError, notice
from tfgail.data import cutting
from tfgail.data.columns import columns_of
from tfgail.data.formats import objects, rlds
from tfgail.data.request import Request

_RECORDS_PER_BATCH = 256


def read_records(paths: list[Path], request: Request) -> list[Episode]:
    """Files of `TFRecordObserver`. An episode may go on from one into the next."""
    batches = []
    for path in paths:
        spec = example_encoding_dataset.parse_encoded_spec_from_file(f"{path}.spec")
        request.spend(_RECORDS_PER_BATCH * specs.size(spec), f"{path.name}.spec")
        decode = example_encoding.get_example_decoder(spec, batched=True)
        records = tf.data.TFRecordDataset(str(request.opening(path))).batch(_RECORDS_PER_BATCH)
        batches += [_steps(batch) for batch in records.map(decode)]
    return _episodes(batches)


def read(source: Any, request: Request) -> list[Episode]:
    """One item or many. Their leading axes are [], [T] or [B, T]."""
    if isinstance(source, tf.data.Dataset):
        if source.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise UserError("the data set never ends; cut it with take()")
        if isinstance(source.element_spec, Mapping):
            return _read_dicts(source, request)
    items = [source] if is_item(source) else source
    batches = []
    for item in items:
        if not is_item(item) and isinstance(item, tuple):  # A replay buffer adds its own info.
            item = next(filter(is_item, item), item)
        if not is_item(item):
            raise UserError(f"it holds a {type(item).__name__}, not a Trajectory or a Transition")
        batches.append(_steps(item))
        request.spend(sum(x.nbytes + 200 for x in tree.flatten(batches[-1])), "the trajectories")
    return _episodes(batches)


def is_item(item: Any) -> bool:
    return hasattr(item, "next_step_type") or hasattr(item, "next_time_step")


def _read_dicts(source: tf.data.Dataset, request: Request) -> list[Episode]:
    def arrays(nest: Any) -> Any:
        nest = tree.map_structure(np.asarray, nest)
        request.spend(sum(x.nbytes + 200 for x in tree.flatten(nest)), "the data set")
        return nest

    if "steps" not in source.element_spec:
        items = [tree.map_structure(lambda x: x[()], arrays(item)) for item in source]
        return objects.read(items, request)
    joined = (concatenate([arrays(x) for x in item["steps"].batch(1024)]) for item in source)
    return [rlds.episode_of(columns_of(steps, request), request) for steps in joined]


def _steps(item: Any) -> dict[str, Any]:
    """[N, ...] arrays. `later` is the next observation if the item has it, and `row` starts one."""
    if hasattr(item, "next_time_step"):
        now, after = item.time_step, item.next_time_step
        fields = (now, item.action_step.action, after, after.step_type, after.observation)
    else:
        fields = (item, item.action, item, item.next_step_type, ())
    now, action, after, next_step_type, later = fields
    steps = {
        "step_type": now.step_type,
        "observation": now.observation,
        "action": action,
        "reward": after.reward,
        "discount": after.discount,
        "next_step_type": next_step_type,
        "later": later,
    }
    leading = np.shape(now.step_type)
    steps["row"] = np.zeros(leading, bool)
    if len(leading) > 1 and leading[-1] > 1:
        steps["row"][..., 0] = True
    return tree.map_structure(
        lambda x: np.reshape(x, (-1, *np.shape(x)[len(leading) :])), _plain(steps)
    )


def _plain(nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: _plain(part) for key, part in nest.items()}
    return tuple(map(_plain, nest)) if isinstance(nest, tuple) else np.asarray(nest)


def _episodes(batches: Iterable[dict[str, Any]]) -> list[Episode]:
    if not batches:
        return []
    steps = concatenate(list(batches))
    real = ends.is_step(steps["step_type"])
    closes = steps["next_step_type"] == ends.LAST
    opens = (
        steps["row"] | (steps["step_type"] == ends.FIRST) | np.append(True, (closes | ~real)[:-1])
    )
    episodes: list[Episode] = []
    for start, stop in itertools.pairwise([*np.flatnonzero(opens), len(real)]):
        stop = start + real[start:stop].sum()
        if stop == start:
            continue
        part = rows(steps, slice(start, stop))
        table = {
            "observations": part["observation"],
            "actions": part["action"],
            "rewards": part["reward"],
            "terminals": ends.is_termination(part["next_step_type"], part["discount"]),
            "timeouts": closes[stop - 1],
        }
        if tree.flatten(part["later"]):
            table["next_observations"] = part["later"]
        elif stop < len(real) and not real[stop] and not steps["row"][stop]:  # A boundary
            table["observations"] = rows(steps["observation"], slice(start, stop + 1))
        with cutting.blaming(f"episode {len(episodes)}"):
            episodes.append(cutting.whole(table))
    if cut := sum(not (e.terminated or e.truncated) for e in episodes):
        notice(
            f"{cut} of {len(episodes)} episodes stop without a last step. Their steps are used, "
            "but they are left out of the expert's return."
        )
    return episodes
