"""Mixes the expert's transitions into batches from a replay (Ball et al. 2023)."""

import math

import numpy as np
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.demonstrations import has_actions
from tfgail.data.terminations import without_accidental_terminations
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.windows import WindowSampler


def obstacle_to_mixing(context: FeedContext) -> str | None:
    """Returns why the demonstrations cannot stand in for the agent's experience, or None."""
    shown = context.demonstrations
    if shown is None or not context.hide_rewards:
        return "no discriminator would give them rewards"
    if not has_actions(shown) or any(episode.stride > 1 for episode in shown.episodes):
        return "they lack actions or steps"
    return "they lack the policy's info" if context.agent.collect_policy.info_spec else None


class ExpertWindows:
    """Replaces `count` windows of each batch."""

    def __init__(self, context: FeedContext, count: int) -> None:
        shown, agent = context.demonstrations, context.agent
        assert shown is not None
        self._count, self._random = count, np.random.default_rng(context.seed)
        length = agent.train_sequence_length
        windows = WindowSampler(
            without_accidental_terminations(shown), math.inf, length, length - 1
        )
        (self._buffer,) = windows.epoch(self._random)

    def mixed_into(self, batches: Trajectory) -> Trajectory:
        """Takes and returns stacked batches, [updates, B, T]."""
        shape = len(batches.step_type), self._count
        expert = self._buffer.gather(self._random.choice(self._buffer.indices, shape))

        def mixed(own: np.ndarray, shown: np.ndarray) -> np.ndarray:
            return np.concatenate([own[:, self._count :], shown.astype(own.dtype)], 1)

        return tree.map_structure(mixed, batches, expert, check_types=False)
