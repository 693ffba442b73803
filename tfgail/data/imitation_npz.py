"""The `imitation` package's .npz: joined episodes of T + 1 observations, cut by `indices`."""

from collections.abc import Mapping

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import columns


def recognises(source: Mapping[str, np.ndarray]) -> bool:
    return {"obs", "acts", "indices", "terminal"} <= set(source)


def read(source: Mapping[str, np.ndarray]) -> list[Episode]:
    cuts, terminal = source["indices"].astype(np.int64), source["terminal"]
    if len(terminal) != len(cuts) + 1:
        raise UserError(
            f"'indices' make {len(cuts) + 1} episodes, but 'terminal' has {len(terminal)}"
        )
    observations = np.split(source["obs"], cuts + np.arange(1, len(cuts) + 1))
    actions = np.split(source["acts"], cuts)
    rewards = np.split(source["rews"], cuts) if "rews" in source else None
    return columns.episodes(
        {
            "observations": observations[index],
            "actions": actions[index],
            "rewards": rewards and rewards[index],
            "terminated": terminal[index],
            "truncated": not terminal[index],
        }
        for index in range(len(terminal))
    )
