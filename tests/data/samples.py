"""Three small episodes, and ways to save them, read them and follow a message's advice."""

import argparse
import pickle
import re
import shlex

import h5py
import numpy as np
import pytest

from tfgail import UserError, load_demonstrations
from tfgail.cli import flags

LENGTHS = [8, 12, 10]
_RANDOM = np.random.default_rng(0)
# Each episode's T + 1 states are a random walk from a start of its own.
PATHS = [
    (_RANDOM.normal(size=4) + 0.1 * _RANDOM.normal(size=(n + 1, 4)).cumsum(0)).astype("f4")
    for n in LENGTHS
]
STATES = np.concatenate([path[:-1] for path in PATHS])
NEXT_STATES = np.concatenate([path[1:] for path in PATHS])
CHOICES = _RANDOM.integers(2, size=30)
FORCES = _RANDOM.normal(size=(30, 2)).astype("f4")
IDS = np.repeat(range(3), LENGTHS)
TIME = np.concatenate([np.arange(n) for n in LENGTHS])
DONES = np.append(TIME[1:] == 0, True)


def by_episode(array):
    return np.split(array, np.cumsum(LENGTHS)[:-1])


def objects(items):
    array = np.empty(len(items), object)
    array[:] = list(items)
    return array


def npz(name="d.npz", **arrays):
    np.savez(name, **arrays)
    return name


def pickled(content, name="d.pkl"):
    with open(name, "wb") as file:
        pickle.dump(content, file)
    return name


def hdf5(name, arrays, **attributes):
    with h5py.File(name, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
    return name


def csv(header, rows, name="d.csv"):
    lines = [header] * bool(header) + [",".join(map(str, row)) for row in rows]
    with open(name, "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    return name


def read(source, given="", **options):
    """Loads `source` with the flags of a command line."""
    parser = argparse.ArgumentParser()
    flags.add_demonstration_flags(parser)
    parsed = parser.parse_args(shlex.split(given))
    return load_demonstrations(source, **flags.reading(parsed), **options)


def advice_in(message):
    """Returns each flag that a message spells out, with its value."""
    return [x.rstrip(".,") for x in re.findall(r"--(?!env)\w+ (?:'[^']*'|[^\s)]+)", message)]


def refusal(source, given="", **options):
    with pytest.raises(UserError) as caught:
        read(source, given, **options)
    return str(caught.value)


def lengths(demonstrations):
    return [len(episode) for episode in demonstrations.episodes]


def steps(demonstrations, field="observations", key=None):
    """Returns the rows of all episodes, without final observations."""
    parts = [(getattr(e, field), len(e)) for e in demonstrations.episodes]
    return np.concatenate([np.asarray(x if key is None else x[key])[:n] for x, n in parts])


def assert_three_episodes(demonstrations, actions=CHOICES):
    assert lengths(demonstrations) == LENGTHS
    np.testing.assert_array_equal(steps(demonstrations), STATES, strict=True)
    np.testing.assert_array_equal(steps(demonstrations, "actions"), actions)
