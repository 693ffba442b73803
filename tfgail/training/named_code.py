"""Forwards names that have moved, until their callers have followed."""

from tfgail.storage.named_code import checked_task, signed_task  # noqa: F401
