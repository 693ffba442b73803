"""Forwards names that have moved, until their callers have followed."""

from tfgail.config.settings import Settings as TrainConfig  # noqa: F401
