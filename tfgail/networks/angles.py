"""Tells an actor which of its inputs and outputs wrap around.

That changes no shape and adds no variable, so it can follow the actor's construction. It must come
before the actor is fitted or traced.
"""

from collections.abc import Iterable
from typing import Any

from tfgail.core.angles import angles_of
from tfgail.networks.actor import Actor
from tfgail.networks.heads.base import Head


def use_angles(actor: Actor, angles: Iterable[Any]) -> None:
    """Applies `Metadata.angles` to the preprocessor and to every part of the head."""
    angles = list(angles)
    actor.preprocessor.use_angles(angles)
    use_action_angles(actor.head, angles)


def use_action_angles(head: Head, angles: Iterable[Any]) -> None:
    if wrapping := angles_of(angles, "actions"):
        for part in (head, *head.submodules):
            if isinstance(part, Head):
                part.codec.use_angles(wrapping, head.codec.spec)
