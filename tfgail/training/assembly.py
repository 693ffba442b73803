"""Forwards names that have moved, until their callers have followed."""

from typing import Any

from tfgail.config.settings import SeedStream  # noqa: F401
from tfgail.training.components import Components  # noqa: F401


def seed_for(settings: Any, *arguments: Any) -> int:
    return settings.run.seed_for(*arguments)
