"""Mixes the expert's transitions into batches from a replay (Ball et al. 2023)."""

import math

import numpy as np
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.demonstrations import has_actions
from tfgail.core.errors import UserError
from tfgail.data.terminations import without_accidental_terminations
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.windows import WindowSampler


class ExpertWindows:
    """Replaces `count` windows of each batch. A discriminator gives them their rewards.

    Raises:
        UserError: The demonstrations do not hold whole transitions.
    """

    def __init__(self, context: FeedContext, count: int) -> None:
        shown, agent = context.demonstrations, context.agent
        is_whole = shown and has_actions(shown) and all(x.stride == 1 for x in shown.episodes)
        if not (shown and is_whole and context.hide_rewards) or agent.collect_policy.info_spec:
            raise UserError(
                "expert_fraction needs an adversarial preset, and demonstrations with all of "
                "their steps and actions. Set it to 0."
            )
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
