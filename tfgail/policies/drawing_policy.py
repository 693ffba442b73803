"""Former names, until their last callers have moved."""

from tfgail.policies.chunk_policy import Adapter as DrawingAdapter
from tfgail.policies.chunk_policy import DrawingPolicy

__all__ = ["DrawingAdapter", "DrawingPolicy"]
