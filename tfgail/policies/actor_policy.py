"""Former names, until their last callers have moved."""

from tfgail.policies.acting_policy import ActingPolicy as ActorPolicy

__all__ = ["ActorPolicy"]
