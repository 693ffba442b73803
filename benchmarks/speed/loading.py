"""How fast demonstrations open beside a raw read, and the memory of training on many images.

python -m benchmarks.speed.loading [--gigabytes 10]
"""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv

import tfgail
from benchmarks import harness
from benchmarks.speed.default_job import IMPORT, TRAIN
from tfgail.data.convert import convert

EPISODE = 1000
IMAGE = (96, 96, 3)


def write_states(folder: Path, steps: int) -> dict[str, Path]:
    """D4RL's arrays, with HalfCheetah's sizes."""
    random = np.random.default_rng(0)
    shapes = {"observations": (17,), "actions": (6,), "rewards": ()}
    arrays: dict[str, Any] = {
        name: random.standard_normal((steps, *shape), np.float32) for name, shape in shapes.items()
    }
    arrays["next_observations"] = np.roll(arrays["observations"], -1, 0)
    arrays["timeouts"] = np.arange(1, steps + 1) % EPISODE == 0
    arrays["terminals"] = np.zeros(steps, bool)
    paths = {kind: folder / f"{steps}.{kind}" for kind in ("npz", "hdf5", "minari", "csv")}
    np.savez(paths["npz"], **arrays)
    with h5py.File(paths["hdf5"], "w") as file:
        file.update(arrays)
    convert(tfgail.load_demonstrations(arrays), paths["minari"])
    columns = {name: arrays[name] for name in ("rewards", "terminals", "timeouts")}
    for name in ("observations", "actions"):
        columns |= {f"{name}_{at}": x for at, x in enumerate(arrays[name].T)}
    pyarrow.csv.write_csv(pa.table(columns), paths["csv"])
    return paths


def read_raw(path: Path) -> list[Any]:
    if path.suffix == ".csv":
        return pyarrow.csv.read_csv(path).columns
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return list(arrays.values())
    with h5py.File(path / "data/main_data.hdf5" if path.is_dir() else path) as file:
        groups = file.values() if path.is_dir() else [file]
        return [dataset[()] for group in groups for dataset in group.values()]


def time_states(folder: Path) -> str:
    few, many, lines = write_states(folder, 100_000), write_states(folder, 1_000_000), []
    for kind, path in many.items():
        loads = [functools.partial(tfgail.load_demonstrations, x) for x in (path, few[kind])]
        ours, tenth, raw = harness.medians([*loads, functools.partial(read_raw, path)], repeats=3)
        lines.append([kind, f"{ours:.2f} s", f"{ours / raw:.1f}x", f"{ours / tenth:.1f}x"])
    header = "Format", "A million steps", "Against a raw read", "Against a tenth of the data"
    return harness.table(header, lines)


def train_on_images(folder: Path, gigabytes: float) -> str:
    """Runs long enough to go through all of the data once."""
    random, path = np.random.default_rng(0), folder / "images.hdf5"
    episodes = round(gigabytes * 1e9 / EPISODE / np.prod(IMAGE))
    noise = random.integers(128, size=(EPISODE, *IMAGE), dtype=np.uint8)
    with h5py.File(path, "w") as file:
        for index in range(episodes):
            actions = random.integers(2, size=EPISODE, dtype=np.uint8)
            file[f"data/demo_{index}/obs/image"] = noise + 64 * actions[:, None, None, None]
            file[f"data/demo_{index}/actions"] = actions
    settings = ("RoboticsTransformer.image_size = 16", "train.evaluations = 2")
    flags = ["--gin_file=rt1.gin", f"--demos={path}", f"--steps={episodes * EPISODE // 200}"]
    cost = harness.python_cost(*TRAIN, *flags, *(f"--gin_param=tfgail.{x}" for x in settings))
    ratio = cost.gigabytes / harness.python_cost(*IMPORT).gigabytes
    return (
        f"{path.stat().st_size / 1e9:.1f} GB of images: {cost.gigabytes:.2f} GB of memory "
        f"({ratio:.1f}x the imports), {cost.seconds:.0f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, help="train on this many of images instead")
    size = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as scratch:
        print(train_on_images(Path(scratch), size) if size else time_states(Path(scratch)))
