"""This module is now benchmarks.quality.faults."""

from benchmarks.quality.faults import *  # noqa: F403
