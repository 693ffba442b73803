"""This module is now benchmarks.tasks.pendulum_video."""

from benchmarks.tasks.pendulum_video import *  # noqa: F403
