"""A replay buffer of windows, stored in Reverb as blocks of frames."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core import ends
from tfgail.core.episode import rows
from tfgail.core.errors import UserError
from tfgail.feeds import frame_stacks
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.server import TableClient, serve_table
from tfgail.runtime.optional_reverb import need_reverb, reverb

# Sampling fetches one block for this many windows, within the limits below. The windows of a block
# are correlated, so a batch should come from many blocks.
_WINDOWS_PER_BLOCK = 64
_MIN_BLOCKS, _MAX_BLOCKS = 32, 128
REPLAY, _PRIORITIES = "replay", "priorities.npz"


class WindowSample(NamedTuple):
    """Windows sampled from the replay.

    Attributes:
        windows: The sampled windows.
        probabilities: The probability with which each window was sampled.
        indices: Each window's block and offset, for `reprioritize`.
    """

    windows: Trajectory
    probabilities: np.ndarray
    indices: tuple[np.ndarray, np.ndarray]


class ReplayTable:
    """Samples windows in proportion to their priorities, in two stages.

    Reverb samples blocks by the sum of their windows' priorities, and windows are then sampled
    within those blocks. A window that starts on a boundary has priority 0, and any other starts
    with the highest so far. Sampling is therefore uniform unless priorities are updated.

    Args:
        client: The client of the Reverb table.
        blocks: The table's capacity in blocks.
        width: The number of frames in a window.
        seed: The seed for sampling within blocks.
        compact_images: Whether each row is a block of its own, whose stacked frames are packed.
    """

    def __init__(
        self, client: TableClient, blocks: int, width: int, seed: int, compact_images: bool = False
    ) -> None:
        self._is_compact = compact_images
        self._client = client
        self._blocks = blocks
        self._width = width
        self._random = np.random.default_rng(seed)
        self._added = 0
        self._max_priority = 1.0
        self._keys: dict[int, int] = {}
        self._layout: Any = None
        self._priorities = np.zeros((0, 0))

    def add(self, frames: Trajectory) -> None:
        """Stores [B, T] frames. The shape must be the same in every call."""
        if not self._is_compact:
            return self._add_block(frames)
        for row in range(len(frames.step_type)):
            self._add_block(rows(frames, np.s_[row : row + 1]))

    def _add_block(self, frames: Trajectory) -> None:
        leaves = tree.flatten(frames)
        self._stacks = {
            index: leaf.shape[2:]
            for index, leaf in enumerate(leaves)
            if self._is_compact and frame_stacks.can_stack(leaf.shape[2:], leaf.dtype)
        }
        for index in self._stacks:  # Each one's shift becomes a further column.
            planes, shift = frame_stacks.pack(leaves[index][0])
            leaves[index] = planes[None]
            leaves.append(np.array(shift))
        real = ends.is_step(frames.step_type[:, : frames.step_type.shape[1] - self._width + 1])
        if not real.any():
            return
        if self._layout is None:
            self._structure, self._starts = frames, real.shape[1]
            columns = [(str(i), x.dtype, x.shape) for i, x in enumerate(leaves)]
            self._layout = np.dtype([("slot", np.int64), *columns])
            if not self._added:
                self._priorities = np.zeros((self._blocks, real.size), np.float32)
            if self._priorities.shape != (self._blocks, real.size):
                raise UserError(
                    "A saved replay's capacity and the size of its rounds cannot change."
                )
        # Reverb also costs per column, so a block is one array of bytes.
        slot = self._added % self._blocks
        block = np.array([(slot, *leaves)], self._layout)
        self._priorities[slot] = self._max_priority * real.ravel()
        self._client.put(block.view(np.uint8), float(self._priorities[slot].sum()))
        self._added += 1

    @property
    def is_empty(self) -> bool:
        return not self._added

    def sample(self, shape: tuple[int, ...]) -> WindowSample:
        """Samples a batch of windows with the given leading shape."""
        count = int(np.prod(shape))
        samples = self._client.sample(
            int(np.clip(count // _WINDOWS_PER_BLOCK, _MIN_BLOCKS, _MAX_BLOCKS))
        )
        if any(sample.data[0].size != self._layout.itemsize for sample in samples):
            raise UserError("The server holds another run's replay. Give it another --root_dir.")
        blocks = np.concatenate([sample.data[0] for sample in samples]).view(self._layout)
        self._keys = {
            int(slot): s.info.key for slot, s in zip(blocks["slot"], samples, strict=True)
        }

        # A remote server may have restarted from an older checkpoint than these priorities.
        real = ends.is_step(blocks["0"][..., : self._starts]).reshape(len(blocks), -1)
        known = self._priorities[blocks["slot"]].astype(float)
        priorities = real * np.where(known > 0, known, self._max_priority)
        fractions = priorities / priorities.sum(1, keepdims=True)
        picks = self._random.choice(fractions.size, shape, p=fractions.ravel() / len(blocks))
        block, offset = np.divmod(picks, fractions.shape[1])
        row, start = np.divmod(offset[..., None], self._starts)
        index = block[..., None], row, start + np.arange(self._width)
        columns = [blocks[name] for name in self._layout.names[1:]]
        for leaf in reversed(self._stacks):
            for planes, shift in zip(columns[leaf], columns.pop(), strict=True):
                frame_stacks.unpack(planes[0], shift)
        leaves = [column[index] for column in columns]
        for leaf, image_shape in self._stacks.items():
            leaves[leaf] = frame_stacks.in_shape(leaves[leaf], image_shape)
        block_probabilities = np.array([sample.info.probability for sample in samples])
        return WindowSample(
            tree.unflatten_as(self._structure, leaves),
            block_probabilities[block] * fractions[block, offset],
            (blocks["slot"][block], offset),
        )

    def reprioritize(self, indices: Any, priorities: np.ndarray) -> None:
        """Sets the priorities of the windows in the latest sample."""
        self._priorities[indices] = priorities
        self._max_priority = max(self._max_priority, float(priorities.max()))
        self._client.reprioritize(
            {key: float(self._priorities[slot].sum()) for slot, key in self._keys.items()}
        )

    def save(self, folder: Path) -> None:
        """Writes the priorities, which Reverb's own checkpoint does not hold."""
        np.savez(
            folder / _PRIORITIES,
            used=self._priorities[: self._added],
            shape=self._priorities.shape,
            added=self._added,
            highest=self._max_priority,
        )

    def restore(self, folder: Path) -> None:
        """Reads the saved priorities. A block must be added before the next `sample`."""
        with np.load(folder / _PRIORITIES) as saved:
            self._added, self._max_priority = int(saved["added"]), float(saved["highest"])
            self._priorities = np.zeros(saved["shape"], np.float32)
            self._priorities[: self._added] = saved["used"]


def holds_replay(checkpoint: Path) -> bool:
    """Returns whether a replay was saved in the checkpoint's folder."""
    return (checkpoint / _PRIORITIES).exists()


def table(blocks: int) -> reverb.Table:
    """Returns a Reverb table that holds the newest `blocks` blocks."""
    return reverb.Table(
        REPLAY,
        sampler=reverb.selectors.Prioritized(1.0),
        remover=reverb.selectors.Fifo(),
        max_size=blocks,
        rate_limiter=reverb.rate_limiters.MinSize(1),
    )


def check_can_replay() -> None:
    need_reverb(
        "This preset's replay",
        "choose one without a replay, such as gail_ppo.gin, bc.gin or flow.gin",
    )


@contextlib.contextmanager
def serve_replay(
    blocks: int, width: int, context: FeedContext, compact_images: bool = False
) -> Iterator[ReplayTable]:
    """Yields a replay of `width`-frame windows that is saved and restored with the run."""
    check_can_replay()
    with contextlib.ExitStack() as stack:
        client = context.replay
        if client is None:
            saved = next(context.restored.glob(REPLAY), None) if context.restored else None
            client = local = stack.enter_context(serve_table(table(blocks), context.scratch, saved))
            context.savers.append(lambda folder: local.save(folder / REPLAY))
        replay = ReplayTable(client, blocks, width, context.seed, compact_images)
        if context.restored:
            replay.restore(context.restored)
        context.savers.append(replay.save)
        yield replay
