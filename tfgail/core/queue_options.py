"""How a policy plays its plans."""

import dataclasses
import math

from tfgail.core.errors import UserError, check_integers, check_numbers

# The options that can be changed in an export.
ADJUSTABLE = ("chunk_steps", "blend", "delay", "speed")


@dataclasses.dataclass(frozen=True)
class QueueOptions:
    """The settings of an action queue.

    Args:
        chunk_size: The number of actions in a plan.
        chunk_steps: The number of steps that are taken before the next plan.
        blend: The weight of each plan relative to the next, where they overlap. With 0 the latest
            plan is played alone, and with 1 all are averaged. Discrete parts are never blended.
        delay: The number of steps from an observation until its action takes effect. That many
            of each plan's first actions are skipped.
        speed: The number of a plan's actions that one step advances by. Continuous actions are
            interpolated and not rescaled, so an export of velocities refuses any speed but 1.
    """

    chunk_size: int
    chunk_steps: int
    blend: float = 0.0
    delay: int = 0
    speed: float = 1.0

    def __post_init__(self) -> None:
        check_integers(1, chunk_size=self.chunk_size, chunk_steps=self.chunk_steps)
        check_integers(0, delay=self.delay)
        check_numbers(0, 1, blend=self.blend)
        check_numbers(0.01, speed=self.speed)
        limit = min(math.floor(self.chunk_size / self.speed + 1e-6) - self.delay, self.chunk_size)
        if self.chunk_steps > limit:
            cure = f"chunk_steps must be at most {limit}" if limit > 0 else "lower speed or delay"
            raise UserError(
                f"A plan has a chunk_size of {self.chunk_size}, so at speed {self.speed:g} and "
                f"with a delay of {self.delay}, {cure}."
            )

    def check_speed(self, are_position_targets: bool | None) -> None:
        """Refuses another speed for actions that are known not to be position targets."""
        if self.speed != 1 and are_position_targets is False:
            raise UserError(
                f"A speed of {self.speed:g} needs actions that are position targets, and these "
                "follow no number of the state. A plan of velocities or changes would cover "
                "another distance, so leave the speed at 1."
            )

    def as_vector(self) -> list[float]:
        """Returns the options that an export keeps in a variable, so that they can be changed."""
        return [float(getattr(self, name)) for name in ADJUSTABLE]
