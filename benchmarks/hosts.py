"""This module is now benchmarks.quality.hosts."""

from benchmarks.quality.hosts import *  # noqa: F403
