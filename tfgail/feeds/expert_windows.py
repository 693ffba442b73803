"""Mixes the expert's transitions into batches from a replay (Ball et al. 2023)."""

import numpy as np
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.demonstrations import has_actions
from tfgail.core.errors import notice
from tfgail.data import frame_cache
from tfgail.data.terminations import without_accidental_terminations
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.windows import WindowSampler

_MAX_BYTES = 1e9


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
        # The replay holds the camera's own frames, so the expert's keep their size too.
        decoded = frame_cache.reduced(without_accidental_terminations(shown), {})
        windows = WindowSampler(decoded, _MAX_BYTES, length, length - 1)
        self._buffer = next(windows.epoch(self._random))
        if not windows.fits:
            notice(
                "The demonstrations' whole frames do not fit in the frame cache, so a random 1 GB "
                "of them is mixed into the replay. TFGAIL_CACHE_GIGABYTES sets the cache's limit."
            )

    def mixed_into(self, batches: Trajectory) -> Trajectory:
        """Takes and returns stacked batches, [updates, B, T]."""
        shape = len(batches.step_type), self._count
        expert = self._buffer.gather(self._random.choice(self._buffer.indices, shape))

        def mixed(own: np.ndarray, shown: np.ndarray) -> np.ndarray:
            return np.concatenate([own[:, self._count :], shown.astype(own.dtype)], 1)

        return tree.map_structure(mixed, batches, expert, check_types=False)
