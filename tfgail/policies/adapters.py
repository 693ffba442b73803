"""Former names, until their last callers have moved."""

from tfgail.policies.chunk_policy import PlannerAdapter, adapter_for

__all__ = ["PlannerAdapter", "adapter_for"]
