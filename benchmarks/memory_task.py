"""This module is now benchmarks.tasks.recall."""

from benchmarks.tasks.recall import *  # noqa: F403
