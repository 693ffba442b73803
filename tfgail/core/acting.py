"""The choices about acting that need no new training."""

from typing import NamedTuple


class Acting(NamedTuple):
    """How a trained policy turns its predictions into actions.

    Attributes:
        temperature: The scale of the noise with which an action or a plan is drawn; 0 is greedy.
        first_noise: The row of the policy's fixed table of noise at which each episode starts.
        chunk_steps: The number of steps that are taken before the next plan.
        blend: The weight of each plan relative to the next, where they overlap.
    """

    temperature: float = 0.0
    first_noise: int = 0
    chunk_steps: int = 1
    blend: float = 0.0

    def __str__(self) -> str:
        parts = [f"drawn at temperature {self.temperature:g}" if self.temperature else "greedy"]
        if self.first_noise:
            parts.append(f"from row {self.first_noise} of the noise")
        if self.chunk_steps > 1 or self.blend:
            parts.append(f"a new plan every {self.chunk_steps} steps".replace(" 1 steps", " step"))
        if self.blend:
            parts.append(f"blended by {self.blend:g}")
        return ", ".join(parts)
