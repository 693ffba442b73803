"""A set of recorded episodes."""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfgail.core.episode import Episode, concatenate, has_final, leaves, rows, shapes
from tfgail.core.errors import UserError, check_integers
from tfgail.core.transitions import Transitions

if TYPE_CHECKING:
    import tensorflow as tf


class Demonstrations:
    """Episodes whose observations and actions all have the same shapes."""

    def __init__(self, episodes: Iterable[Episode]) -> None:
        self._episodes = tuple(episodes)
        if not self._episodes:
            raise UserError("there are no episodes")
        for field in ("observations", "actions"):
            expected = shapes(getattr(self._episodes[0], field))
            for index, episode in enumerate(self._episodes):
                found = shapes(getattr(episode, field))
                if found != expected:
                    raise UserError(
                        f"episode {index} has {field} of shape {found}, "
                        f"but episode 0 has {expected}"
                    )

    @property
    def episodes(self) -> tuple[Episode, ...]:
        return self._episodes

    @property
    def num_steps(self) -> int:
        return sum(map(len, self._episodes))

    @property
    def return_mean(self) -> float | None:
        """The mean return of the whole episodes, or None if none of them has rewards."""
        returns = [
            episode.rewards.sum()
            for episode in self._episodes
            if episode.rewards is not None and (episode.terminated or episode.truncated)
        ]
        return float(np.mean(returns)) if returns else None

    def as_dataset(
        self, batch_size: int = 64, num_steps: int | None = None, *, seed: int | None = None
    ) -> "tf.data.Dataset":
        """Returns an endless stream of shuffled `Trajectory` batches.

        Batches are [batch_size, num_steps, ...], or [batch_size, ...] without `num_steps`. A
        window never crosses an episode. An episode's final observation, where it was recorded,
        is a boundary frame, and so is the padding of an episode shorter than the window.
        """
        from tfgail.core import windows  # Reading and inspecting do without TensorFlow.

        check_integers(1, batch_size=batch_size, num_steps=1 if num_steps is None else num_steps)
        return windows.dataset(self._episodes, batch_size, num_steps, seed)

    def __len__(self) -> int:
        return len(self._episodes)

    def __repr__(self) -> str:
        return f"Demonstrations({len(self)} episodes, {self.num_steps} steps)"


def has_actions(demonstrations: Demonstrations) -> bool:
    return isinstance(demonstrations, Demonstrations) and bool(
        leaves(demonstrations.episodes[0].actions)[0].size
    )


def require_actions(demonstrations: Demonstrations) -> None:
    if isinstance(demonstrations, Demonstrations) and not has_actions(demonstrations):
        raise UserError(
            "The demonstrations have no actions. Save them under the name 'actions', or imitate "
            "states alone with --gin_file gail_ppo.gin --gin_file state_only.gin."
        )


def transitions_of(demonstrations: Demonstrations, *, paired: bool = False) -> Transitions:
    """Returns the steps as [N, ...] arrays; if `paired`, only those with a next observation."""
    if paired and any(episode.stride > 1 for episode in demonstrations.episodes):
        raise UserError("This method reads pairs of successive steps, so --every must be 1.")
    parts = []
    for episode in demonstrations.episodes:
        count = len(episode) - (paired and not has_final(episode))
        parts.append(
            Transitions(
                rows(episode.observations, slice(count)),
                rows(episode.actions, slice(count)),
                (np.arange(count) == len(episode) - 1) & episode.terminated,
                rows(episode.observations, slice(1, None)) if paired else (),
            )
        )
    return concatenate(parts)


def column(demonstrations: Demonstrations, field: str, leaf: int) -> np.ndarray:
    """One array of the "observations" or "actions", [N, ...], without touching the others."""
    return np.concatenate(
        [leaves(getattr(e, field))[leaf][: len(e)] for e in demonstrations.episodes]
    )


def fingerprint(episode: Episode) -> bytes:
    """A hash of what can be learned from the episode. Of images on disk, it covers the shape."""
    digest = hashlib.sha256(bytes([episode.terminated]))
    for leaf in leaves((episode.observations, episode.actions)):
        content: Any = leaf.shape
        if isinstance(leaf, np.ndarray):
            content = leaf.tolist() if leaf.dtype == object else leaf.tobytes()
        digest.update(content if isinstance(content, bytes) else repr(content).encode())
    return digest.digest()


def returns_of(demonstrations: Demonstrations) -> np.ndarray:
    """Of the episodes that have rewards."""
    return np.array([e.rewards.sum() for e in demonstrations.episodes if e.rewards is not None])
