"""A pickled list with one dict or data class for each episode: CS 285's, and `imitation`'s."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import columns
from tfgail.data.pickles import Record


def read(items: Sequence[Any]) -> list[Episode]:
    return columns.episodes(_fields(item, index) for index, item in enumerate(items))


def _fields(item: Any, index: int) -> dict[str, Any]:
    source = item.fields if isinstance(item, Record) else item
    try:
        if not isinstance(source, dict):
            raise UserError(f"it is a {type(item).__name__}, not a dict of arrays")
        table = columns.named(source)
        observations = columns.with_final(table["observations"], table.get("next_observations"))
    except UserError as error:
        raise UserError(f"episode {index}: {error}") from None
    # The flag is one value for the episode, or one for each step.
    terminated = np.ravel(table.get("terminals", False))[-1:].any()
    return {
        "observations": observations,
        "actions": table["actions"],
        "rewards": table.get("rewards"),
        "terminated": terminated,
        "truncated": not terminated,
    }
