"""A scripted arm that reaches for goals, and ways to spoil its recordings."""

import dataclasses

import numpy as np

import tfgail
from tfgail.core.demonstrations import with_episodes

KINDS = ("targets", "velocities", "keys")


def reach(kind="targets", *, episodes=12, steps=40, scale=1.0, home=0.5, seed=0):
    """Returns a list of (observations, actions). The observation is two joints and their goals."""
    random, recorded = np.random.default_rng(seed), []
    for _ in range(episodes):
        goal = random.choice([-1, 1], 2) * random.uniform(0.5, 1, 2)
        joints, speed, rows = random.normal(0, 0.02, 2), 1.3 / steps, []
        for _ in range(steps):
            seen = np.r_[joints + home + random.normal(0, speed / 50, 2), goal] * scale
            move = np.clip(goal - joints, -speed, speed) + random.normal(0, speed / 5, 2)
            if kind == "keys":
                action = (np.sign(goal - joints) * (abs(goal - joints) > speed)).astype(int)
                move = action * speed
            else:
                action = (move if kind == "velocities" else joints + home + 2 * move) * scale
            rows.append((seen, action))
            joints = joints + move
        recorded.append(tuple(map(np.array, zip(*rows, strict=True))))
    return recorded


def waiting(pair, kind, step, count, tremor=0.0):
    """Inserts `count` steps before `step` in which the operator does nothing."""
    observations, actions = pair
    random = np.random.default_rng(count)
    rest = observations[step, :2] if kind == "targets" else np.zeros(2, actions.dtype)
    held = np.tile(np.r_[rest, actions[step - 1, 2:]], (count, 1))
    if tremor:
        held[:, :2] += random.normal(0, tremor, (count, 2))
    seen = np.tile(observations[step], (count, 1))
    return np.insert(observations, step, seen, 0), np.insert(actions, step, held, 0)


def wrapped(pairs, period, start):
    """Records the first joint, and its target, from `start` up to a period above it."""

    def wrap(values):
        return np.c_[(values[:, 0] - start) % period + start, values[:, 1:]]

    return [(wrap(observations), wrap(actions)) for observations, actions in pairs]


def demonstrations(pairs, *, nested=False, **metadata):
    episodes = [tfgail.Episode(*pair) for pair in pairs]
    if nested:
        episodes = [
            dataclasses.replace(
                e,
                observations={"joints": e.observations[:, :2], "rest": e.observations[:, 2:]},
                actions={"first": e.actions[:, :1], "others": e.actions[:, 1:]},
            )
            for e in episodes
        ]
    return with_episodes(tfgail.Demonstrations(episodes), episodes, **metadata)


def save(path, pairs, **arrays):
    """Writes a flat .npz. Each of `arrays` has one value for each episode."""
    lengths = [len(actions) for _, actions in pairs]
    np.savez(
        path,
        observations=np.concatenate([observations for observations, _ in pairs]),
        actions=np.concatenate([actions for _, actions in pairs]),
        episode=np.repeat(np.arange(len(pairs)), lengths),
        **{name: np.repeat(values, lengths) for name, values in arrays.items()},
    )
    return str(path)
