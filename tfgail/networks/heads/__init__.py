"""Heads, which turn a network's output into a distribution over actions."""
