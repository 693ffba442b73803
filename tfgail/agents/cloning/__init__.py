"""Supervised learning of the expert's actions: one learner, and the agents that preset it."""
