"""Rewards, and the agent that trains any generator on one."""
