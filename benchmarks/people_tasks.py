"""This module is now benchmarks.tasks.people."""

from benchmarks.tasks.people import *  # noqa: F403
