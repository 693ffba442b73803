"""This module is now benchmarks.tasks.stock_agents."""

from benchmarks.tasks.stock_agents import *  # noqa: F403
