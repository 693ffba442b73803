"""A run's copy of its training data, from which `load_run` builds the agent again.

An agent sizes itself from its demonstrations, whose source may be gone, or was never a file.
"""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.episode import Episode, leaves
from tfgail.core.errors import UserError
from tfgail.runtime import access, files

FORMAT_VERSION = 1
MAX_BYTES = 50_000_000
_UNNEEDED: dict[str, Any] = {"reading": (), "dtypes": (), "sources": (), "findings": ()}
_FLAGS = ("terminated", "truncated", "stride", "weight")


def write(path: Path, demonstrations: Demonstrations | None) -> None:
    """Replaces the copy, with the permissions of run.json. More than `MAX_BYTES` is not copied."""
    episodes = demonstrations.episodes if demonstrations else ()
    parts = [leaves((episode.observations, episode.actions)) for episode in episodes]
    if demonstrations is None or sum(x.nbytes for each in parts for x in each) > MAX_BYTES:
        path.unlink(missing_ok=True)
        return
    columns = (np.concatenate(list(map(np.asarray, x))) for x in zip(*parts, strict=True))
    mask = access.mask_for(path, [path.with_name("run.json")])
    with files.replacing_file(path, mask) as draft, draft.open("wb") as file:
        np.savez(
            file,
            *(x.astype(str) if x.dtype == object else x for x in columns),
            format_version=FORMAT_VERSION,
            lengths=[list(map(len, each)) for each in parts],
            metadata=json.dumps(dataclasses.asdict(metadata_of(demonstrations)) | _UNNEEDED),
            success=json.dumps([episode.success for episode in episodes]),
            **{name: [getattr(episode, name) for episode in episodes] for name in _FLAGS},
        )


def is_copy(path: Path) -> bool:
    """Returns whether `write` wrote the file, which may have been cut short since."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {"format_version.npy", "lengths.npy", "metadata.npy"} <= {*archive.namelist()}
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            return b"format_version.npy" in file.read(64)


def read(path: Path, observation_spec: Any, action_spec: Any) -> Demonstrations | None:
    """Returns the copy in the structure of the specs, or None if it is missing or damaged."""
    try:
        with np.load(path) as file:
            stored = dict(file)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
    if not is_copy(path):
        return None
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer tfgail. Upgrade to open it.")
    ends = stored["lengths"].cumsum(0)[:-1].T
    columns = [np.split(stored[f"arr_{index}"], each) for index, each in enumerate(ends)]
    count, episodes = len(tree.flatten(observation_spec)), []
    successes = json.loads(stored["success"].item()) if "success" in stored else None
    for index, arrays in enumerate(zip(*columns, strict=True)):
        observations, actions = tree.unflatten_as(observation_spec, arrays[:count]), arrays[count:]
        # Actions that were never read are one array with no columns, whatever their spec.
        actions = tree.unflatten_as(action_spec, actions) if actions[0].size else actions[0]
        flags = {name: stored[name][index].item() for name in _FLAGS}
        episodes.append(
            Episode(observations, actions, success=successes and successes[index], **flags)
        )
    metadata = json.loads(stored["metadata"].item())
    named = Demonstrations(episodes, action_names=metadata.pop("action_names"))
    return with_episodes(named, episodes, **metadata | _UNNEEDED)
