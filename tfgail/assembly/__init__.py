"""Builds a run's task, agent and start from its settings."""
