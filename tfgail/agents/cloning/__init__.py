"""Supervised learning of the expert's actions: one learner, and the agents that preset it."""

from tfgail.agents.cloning.generator import Cloning, CloningConfig

__all__ = ["Cloning", "CloningConfig"]
