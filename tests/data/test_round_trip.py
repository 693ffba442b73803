"""One set of episodes, in any container, axis order and way of marking ends.

Each file must give the same episodes or a refusal, and never other episodes.
"""

import gzip
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from tests.data import samples as s
from tfgail import UserError

AXES = ("time", "interleaved", "ragged", "episode,time", "time,episode", "time,env", "env,time")
# The ways of marking ends that each order of axes allows. "none" leaves it to the axes.
MARKS = {
    "time": (
        *("terminals", "timeouts", "both flags", "episode", "episode_starts", "episode_ends"),
        *("offsets", "lengths", "step", "next_observations"),
    ),
    "interleaved": ("episode",),
    "ragged": ("none", "terminals", "both flags"),
    "episode,time": ("lengths", "mask", "terminals", "both flags"),
    "time,episode": ("lengths", "mask", "terminals", "both flags"),
    "time,env": ("terminals", "both flags", "episode_starts", "next_observations"),
    "env,time": ("terminals", "both flags", "episode_starts", "next_observations"),
}


def draw_episodes(random):
    """Pairs of episodes have one total length, so that they can fill parallel environments."""
    total, pairs = random.integers(10, 24), random.integers(2, 5)
    firsts = random.integers(3, total - 2, pairs)
    width, is_smooth = random.choice([2, 3, 4, 11]), random.random() < 0.5
    forces = random.choice([0, 1, 2, 3])
    episodes = []
    for length in np.stack([firsts, total - firsts], 1).ravel():
        noise = random.normal(size=(length + 1, width))
        path = random.normal(size=width) + 0.1 * noise.cumsum(0) if is_smooth else noise
        actions = random.normal(size=(length, forces)).astype("f4")
        episodes.append(
            {
                "path": path.astype("f4"),
                "actions": actions if forces else random.integers(3, size=length),
                "rewards": random.normal(size=length).round(2),
                "terminated": random.random() < 0.6,
            }
        )
    return episodes


def columns_of(episode, index, mark, has_rewards):
    time = np.arange(len(episode["actions"]))
    last, terminated = time == time[-1], episode["terminated"]
    marks = {
        "terminals": {"terminals": last},
        "timeouts": {"timeouts": last},
        "both flags": {"terminals": last & terminated, "timeouts": last & (not terminated)},
        "episode": {"episode": np.full(len(time), index)},
        "episode_starts": {"episode_starts": time == 0},
        "episode_ends": {"episode_ends": last},
        "step": {"step": time},
        "mask": {"mask": time >= 0},
        "next_observations": {"next_observations": episode["path"][1:]},
    }
    columns = {"observations": episode["path"][:-1], "actions": episode["actions"]}
    return columns | marks.get(mark, {}) | ({"rewards": episode["rewards"]} if has_rewards else {})


def arranged(parts, axes, mark):
    sizes = np.array([len(part["actions"]) for part in parts])

    def joined(arrays):
        if axes == "ragged":
            return s.objects(arrays)
        if axes in ("time", "interleaved"):
            time = np.concatenate(list(map(np.arange, sizes)))
            flat = np.concatenate(arrays)
            return flat if axes == "time" else flat[np.argsort(time, kind="stable")]
        if "env" in axes:
            rows = [np.concatenate(arrays[i : i + 2]) for i in range(0, len(arrays), 2)]
        else:
            rows = [
                np.pad(x, [(0, sizes.max() - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in arrays
            ]
        return np.stack(rows, int(axes.startswith("time")))

    extras = {"offsets": {"episode_ends": sizes.cumsum()}, "lengths": {"lengths": sizes}}
    return {name: joined([part[name] for part in parts]) for name in parts[0]} | extras.get(
        mark, {}
    )


def as_lists(arrays):
    return {name: [np.asarray(row).tolist() for row in x] for name, x in arrays.items()}


def as_rows(arrays):
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def write_csv(path, arrays):
    names = [
        f"{name}_{i}" if x.ndim > 1 else name
        for name, x in arrays.items()
        for i in range(x[0].size)
    ]
    s.csv(",".join(names), np.column_stack(list(arrays.values())).astype(float), path)


def write_files(path, arrays):
    path.mkdir()
    for name, values in arrays.items():
        np.save(path / name, values)


def write_archive(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


CONTAINERS = {
    "npz": write_archive,
    "files": write_files,
    "pickle": lambda path, x: path.write_bytes(gzip.compress(pickle.dumps(x))),
    "json": lambda path, x: path.write_text(json.dumps(as_lists(x))),
    "hdf5": s.hdf5,
    "zarr": lambda path, x: zarr.save_group(str(path), **x),
    "pickled rows": lambda path, x: s.pickled(as_rows(x), path),
    "jsonl": lambda path, x: path.write_text("\n".join(map(json.dumps, as_rows(as_lists(x))))),
    "parquet": lambda path, x: pq.write_table(pa.table(as_lists(x)), path),
    "csv": write_csv,
}


def can_hold(container, axes, arrays):
    if container in ("hdf5", "zarr"):
        return axes != "ragged"
    has_rows = len({len(x) for x in arrays.values()}) == 1
    if container == "csv":
        return has_rows and axes in ("time", "interleaved")
    return has_rows or container not in ("pickled rows", "jsonl", "parquet")


def is_same(found, episodes, mark):
    def same(read, written):
        ends = {"both flags": written["terminated"], "terminals": True}
        return (
            np.array_equal(read.observations[: len(read)], written["path"][:-1])
            and np.array_equal(read.actions.ravel(), written["actions"].ravel())
            and (read.rewards is None or np.array_equal(read.rewards, written["rewards"]))
            and read.terminated == ends.get(mark, False)
        )

    return len(found) == len(episodes) and all(map(same, found.episodes, episodes))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("axes", AXES)
def test_a_file_gives_the_same_episodes_or_a_refusal_whose_flag_does(tmp_path, axes, seed):
    random, wrong, counts = np.random.default_rng([seed, AXES.index(axes)]), [], [0, 0]
    for mark in MARKS[axes]:
        episodes, has_rewards = draw_episodes(random), random.random() < 0.5
        parts = [columns_of(x, index, mark, has_rewards) for index, x in enumerate(episodes)]
        arrays = arranged(parts, axes, mark)
        for container, write in CONTAINERS.items():
            if not can_hold(container, axes, arrays):
                continue
            write(path := tmp_path / f"{mark} in {container}", arrays)
            try:
                found, is_refused = s.read(path), False
            except UserError as error:
                assert "--axes" in str(error)
                found, is_refused = s.read(path, f"--axes {axes}"), True
            counts[is_refused] += 1
            wrong += [] if is_same(found, episodes, mark) else [(path.name, s.lengths(found))]
    assert not wrong
    assert counts[False] > 0
