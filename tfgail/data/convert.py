"""Saves demonstrations as a flat .npz, or as a Minari data set."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, column, has_actions, metadata_of
from tfgail.core.episode import Episode, has_final, rows
from tfgail.core.errors import UserError, notice
from tfgail.data import minari_writer
from tfgail.data.elements import FIELDS, Elements
from tfgail.data.table import flattened
from tfgail.runtime import access, files

_PLACEHOLDERS = {
    "final_observation": "a repeat of the last observation for the final one",
    "rewards": "zeros for the rewards",
    "actions": "zeros for the actions",
    "truncations": "a time limit at each end that the source does not mark",
}


def convert(demonstrations: Demonstrations, path: Path) -> None:
    """The suffix .npz picks the flat layout. Nothing that exists is replaced.

    The copy is never more readable than the files that the demonstrations were read from.
    """
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} exists. Choose another name, or delete it first.")
    sources = [name for name, _ in metadata_of(demonstrations).sources]
    mask = access.mask_for(path, sources) if sources else access.OWNER
    if path.suffix.lower() == ".npz":
        with files.replacing_file(path, mask) as draft:
            _write_flat(demonstrations, draft)
        return
    absent = set()
    # An empty folder that was made private stays so.
    with files.replacing_folder(
        path, mask & path.stat().st_mode if path.exists() else mask
    ) as draft:
        facts = {"dataset_id": minari_writer.id_of(path)} | _action_space(demonstrations)
        facts |= {f"tfgail_{key}": x for key, x in _declared(demonstrations).items() if x}
        with minari_writer.writing(draft, facts) as writer:
            for episode in demonstrations.episodes:
                absent.update(writer.add(episode))
    if absent:
        notice(
            f"Minari's layout has no gaps, so other programs will see "
            f"{' and '.join(_PLACEHOLDERS[name] for name in sorted(absent))}. tfgail will not."
        )


def _declared(demonstrations: Demonstrations) -> dict[str, Any]:
    """Returns the rate, and the names and units of the numbers by their column in the copy."""
    metadata, first = metadata_of(demonstrations), demonstrations.episodes[0]
    declared: dict[str, Any] = {"elements": {}, "units": {}}
    for field in FIELDS:
        nest, own = getattr(first, field), Elements.of(vars(metadata), field)
        paths = ("/".join(map(str, path)) for path, _ in tree.flatten_with_path(nest))
        for name, path in flattened(tree.unflatten_as(nest, list(paths)), field).items():
            if path in own.names:
                declared["elements"][name] = own.names[path]
            if path in own.units:
                declared["units"][name] = [unit or "" for unit in own.units[path]]
    return declared | {"rate": metadata.rate and metadata.rate / first.stride}


def _action_space(demonstrations: Demonstrations) -> dict[str, Any]:
    first = demonstrations.episodes[0].actions
    if not isinstance(first, np.ndarray) or first.ndim != 1 or first.dtype.kind != "i":
        return {}
    actions = column(demonstrations, "actions", 0)
    start = min(int(actions.min()), 0)
    return {"action_space": json.dumps(minari_writer.discrete(start, actions.max() - start + 1))}


def _write_flat(demonstrations: Demonstrations, path: Path) -> None:
    episodes = demonstrations.episodes
    finals = sum(map(has_final, episodes))
    if 0 < finals < len(episodes):
        notice(
            f"Only {finals} of {len(episodes)} episodes have their final observation, which the "
            "flat layout cannot say, so those are left out. Minari's layout keeps them."
        )
    rewarded = all(episode.rewards is not None for episode in episodes)

    # A truncation that was only assumed must not become a flag, which would be believed.
    assumed = [e.truncated and not e.end_is_marked for e in episodes if not e.terminated]
    has_timeouts = not assumed or not all(assumed)
    is_judged = any(episode.success is not None for episode in episodes)

    def arrays(episode: Episode) -> dict[str, Any]:
        time = np.arange(len(episode))
        found = flattened(rows(episode.observations, slice(len(episode))), "observations")
        if finals == len(episodes):
            found |= flattened(rows(episode.observations, slice(1, None)), "next_observations")
        if has_actions(demonstrations):
            found |= flattened(episode.actions, "actions")
        found |= {"rewards": episode.rewards} if rewarded else {}
        if is_judged:
            found["success"] = np.full(len(time), episode.success, np.float32)  # None is NaN.
        if has_timeouts:
            found["timeouts"] = (time == time[-1]) & episode.truncated
        return found | {
            "terminals": (time == time[-1]) & episode.terminated,
            "episode_starts": time == 0,
        }

    parts = [arrays(episode) for episode in episodes]
    # Episode by episode, since the images may not fit in memory together.
    with zipfile.ZipFile(path, "w") as archive:
        for name in parts[0]:
            pieces = [x[name].astype(str) if x[name].dtype == object else x[name] for x in parts]
            dtype = np.result_type(*{piece.dtype for piece in pieces})
            shape = (demonstrations.num_steps, *pieces[0].shape[1:])
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for piece in pieces:
                    file.write(np.asarray(piece, dtype).tobytes())
        declared = _declared(demonstrations)
        extras = {f"names/{name}": x for name, x in declared["elements"].items()}
        extras |= {f"units/{name}": x for name, x in declared["units"].items()}
        for name, value in (
            extras | ({"fps": declared["rate"]} if declared["rate"] else {})
        ).items():
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array(file, np.asarray(value))
