"""Picks the preset of a run for which the user names none."""

import logging
from collections.abc import Mapping
from typing import Any

from tfgail.core import chunking
from tfgail.core.demonstrations import Demonstrations, has_actions
from tfgail.core.errors import LOGGER, UserError
from tfgail.data import probes
from tfgail.data.load import load_demonstrations
from tfgail.data.options import CHOOSING, ReadOptions
from tfgail.data.subset import subset

# From fewer steps of a reactive expert, a clone needs a simulator to learn how to recover.
_ENOUGH_TO_CLONE = 2000


def presets_for(settings: Mapping[str, Any]) -> list[str]:
    """Returns the gin files that suit these `tfgail.train` settings, and says why."""
    if settings.get("expert") is not None:
        files, reason = ["dagger.gin"], "asks the expert about the policy's own states"
    elif settings.get("demos") is None:
        raise UserError("Give the recordings with --demos, or a preset with --gin_file.")
    elif settings.get("env") is None or (recorded := _read(settings)) is None:
        files, reason = ["flow.gin"], "clones the recordings"
    elif not has_actions(recorded):
        files = ["gail_ppo.gin", "state_only.gin"]
        reason = "learns in the simulator, since the recordings have no actions"
    elif recorded.num_steps < _ENOUGH_TO_CLONE and not _needs_chunks(recorded):
        files = ["gail_ppo.gin"]
        reason = f"goes on learning in the simulator, since {recorded.num_steps:,} steps are few"
    else:
        files, reason = ["flow.gin"], "clones the recordings, and tries the result in the simulator"
    LOGGER.info("Using %s, which %s. --gin_file picks another.", " with ".join(files), reason)
    return files


def _read(settings: Mapping[str, Any]) -> Demonstrations | None:
    """Returns None for data that cannot be read without the environment's specs, or at all.

    The run reads it again, and is the one to say what it finds.
    """
    reading = {name: settings[name] for name in ReadOptions().read_options() if name in settings}
    choosing = {x: settings[x] for x in CHOOSING if x in settings}
    level = LOGGER.level
    LOGGER.setLevel(logging.ERROR)
    try:
        return subset(load_demonstrations(settings["demos"], **reading), **choosing)
    except UserError:
        return None
    finally:
        LOGGER.setLevel(level)


def _needs_chunks(recorded: Demonstrations) -> bool:
    return chunking.chunk_size(recorded) > 1 or probes.has_unseen_intent(recorded)
