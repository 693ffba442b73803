"""OpenRL's pickle: a list of episodes under each key, and an agent axis on every array."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Episode, leaves, rows
from tfgail.data import cutting
from tfgail.data.columns import columns_of, roles
from tfgail.data.request import Request

_KEYS = ("obs", "action", "reward", "done")


def recognises(content: Mapping[Any, Any]) -> bool:
    return {*_KEYS, "episode_lengths"} <= content.keys()


def read(content: Mapping[Any, Any], request: Request) -> list[Episode]:
    """Each agent's part of an episode is an episode of its own."""
    episodes = []
    for index in range(len(content["obs"])):
        with cutting.blaming(f"episode {index}"):
            table = roles(columns_of({k: content[k][index] for k in _KEYS}, request), request)
            seen = table.pop("observations")
            steps, agents = len(table["rewards"]), leaves(seen)[0].shape[1]
            for agent in range(agents):
                own = {
                    name: np.reshape(x, (steps, agents, -1))[:, agent] for name, x in table.items()
                }
                episodes.append(cutting.whole(own | {"observations": rows(seen, np.s_[:, agent])}))
    return episodes
