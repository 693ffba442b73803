"""Measurements; docs/results.md has the commands."""
