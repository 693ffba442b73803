"""The former names of `ActingPolicy`, until their last callers have moved."""

from typing import Any

from tfgail.policies.acting_policy import ActingPolicy, acting_of, acting_policy
from tfgail.policies.fixed_noise import with_fixed_noise


class _Former(type):
    def __instancecheck__(cls, policy: Any) -> bool:
        is_drawing = isinstance(policy, ActingPolicy) and bool(policy.noise.drawing)
        return acting_of(policy) is not None and is_drawing == (cls is DrawingPolicy)


class ChunkPolicy(metaclass=_Former):
    pass


class DrawingPolicy(metaclass=_Former):
    def __new__(cls, *arguments: Any) -> Any:
        return with_fixed_noise(*arguments)


class Adapter:
    def __init__(self, policy: Any) -> None:
        self._policy = acting_policy(policy)

    def __getattr__(self, name: str) -> Any:
        return getattr(
            self._policy if hasattr(self._policy, name) else self._policy.predictor, name
        )


class PlannerAdapter(Adapter):
    pass


def adapter_for(policy: Any) -> Any:
    if getattr(policy, "queue_options", None) and acting_policy(policy).queue_options:
        return PlannerAdapter(policy)
    return Adapter(policy)
