"""OpenRL's pickle: a list of episodes under each key, and an agent axis on every array."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfgail.data.request import Request
from tfgail.data.table import Scope, Table, outline, table_of

_KEYS = ("obs", "action", "reward", "done")


def recognises(content: Mapping[Any, Any]) -> bool:
    """Returns whether a pickled dict has OpenRL's keys, and rewards by episode, step and agent."""
    return {*_KEYS, "episode_lengths"} <= content.keys() and (
        len(outline(content["reward"])[0]) > 2
    )


def read(content: Mapping[Any, Any], request: Request) -> Iterator[Table]:
    """Yields a table for each episode. Each agent's part of it becomes an episode of its own."""
    request.note("Format", "OpenRL")
    for index in range(len(content["obs"])):
        arrays = {key: content[key][index] for key in _KEYS}
        yield table_of(
            arrays, request, scope=Scope.EPISODE, place=f"episode {index}", axes="time,env"
        )
