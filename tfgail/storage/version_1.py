"""Forwards names that have moved, until their callers have followed."""

from tfgail.storage.migrations.checkpoint_1 import optimizer_order  # noqa: F401
