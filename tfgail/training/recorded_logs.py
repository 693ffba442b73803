"""Forwards names that have moved, until their callers have followed."""

from tfgail.assembly.recorded_logs import read_for_policy  # noqa: F401
