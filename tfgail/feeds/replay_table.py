"""A replay of windows, kept in Reverb in blocks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import reverb
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core import ends
from tfgail.core.errors import UserError
from tfgail.feeds.feed import Sources
from tfgail.feeds.server import Channel, serve

# One draw fetches a block for every this many windows, within the limits below. Windows of one
# block resemble each other, so a batch should come from many.
_WINDOWS_PER_BLOCK = 64
_FEWEST_BLOCKS, _MOST_BLOCKS = 32, 128
REPLAY, _PRIORITIES = "replay", "priorities.npz"


class Draw(NamedTuple):
    """`places` name the windows for `reprioritize`; `probabilities` are of drawing each."""

    windows: Trajectory
    probabilities: np.ndarray
    places: tuple[np.ndarray, np.ndarray]


class ReplayTable:
    """Draws each window with a probability proportional to its priority, in two stages.

    Reverb picks blocks by the sum of their windows' priorities, and windows are then picked within
    them. A window that starts on a boundary has priority 0, and a new one the highest so far. So
    unless priorities are changed, all real windows are equally likely.
    """

    def __init__(self, channel: Channel, blocks: int, width: int, seed: int) -> None:
        self._channel = channel
        self._blocks = blocks
        self._width = width
        self._random = np.random.default_rng(seed)
        self._added = 0
        self._highest = 1.0
        self._keys: dict[int, int] = {}
        self._layout: Any = None
        self._priorities = np.zeros((0, 0))

    def add(self, frames: Trajectory) -> None:
        """Stores [B, T] frames, the same shape each time, as one block of every window in them."""
        leaves = tree.flatten(frames)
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
        self._priorities[slot] = self._highest * real.ravel()
        self._channel.put(block.view(np.uint8), float(self._priorities[slot].sum()))
        self._added += 1

    @property
    def is_empty(self) -> bool:
        return not self._added

    def draw(self, shape: tuple[int, ...]) -> Draw:
        count = int(np.prod(shape))
        samples = self._channel.sample(
            int(np.clip(count // _WINDOWS_PER_BLOCK, _FEWEST_BLOCKS, _MOST_BLOCKS))
        )
        if any(sample.data[0].size != self._layout.itemsize for sample in samples):
            raise UserError("The server holds another run's replay. Give it another --root_dir.")
        blocks = np.concatenate([sample.data[0] for sample in samples]).view(self._layout)
        self._keys = {
            int(slot): s.info.key for slot, s in zip(blocks["slot"], samples, strict=True)
        }

        # A server of its own may have restarted from another moment than these priorities.
        real = ends.is_step(blocks["0"][..., : self._starts]).reshape(len(blocks), -1)
        known = self._priorities[blocks["slot"]].astype(float)
        priorities = real * np.where(known > 0, known, self._highest)
        shares = priorities / priorities.sum(1, keepdims=True)
        picks = self._random.choice(shares.size, shape, p=shares.ravel() / len(blocks))
        block, place = np.divmod(picks, shares.shape[1])
        row, start = np.divmod(place[..., None], self._starts)
        index = block[..., None], row, start + np.arange(self._width)
        leaves = [blocks[name][index] for name in (self._layout.names or ())[1:]]
        of_blocks = np.array([sample.info.probability for sample in samples])
        return Draw(
            tree.unflatten_as(self._structure, leaves),
            of_blocks[block] * shares[block, place],
            (blocks["slot"][block], place),
        )

    def reprioritize(self, places: Any, priorities: np.ndarray) -> None:
        """Sets the priorities of the latest draw's windows."""
        self._priorities[places] = priorities
        self._highest = max(self._highest, float(priorities.max()))
        self._channel.reprioritize(
            {key: float(self._priorities[slot].sum()) for slot, key in self._keys.items()}
        )

    def save(self, folder: Path) -> None:
        """Writes what is kept outside Reverb."""
        np.savez(
            folder / _PRIORITIES,
            used=self._priorities[: self._added],
            shape=self._priorities.shape,
            added=self._added,
            highest=self._highest,
        )

    def restore(self, folder: Path) -> None:
        """A block must be added before the next draw."""
        with np.load(folder / _PRIORITIES) as saved:
            self._added, self._highest = int(saved["added"]), float(saved["highest"])
            self._priorities = np.zeros(saved["shape"], np.float32)
            self._priorities[: self._added] = saved["used"]


def table(blocks: int) -> reverb.Table:
    """The oldest of `blocks` blocks makes way for the next."""
    return reverb.Table(
        REPLAY,
        sampler=reverb.selectors.Prioritized(1.0),
        remover=reverb.selectors.Fifo(),
        max_size=blocks,
        rate_limiter=reverb.rate_limiters.MinSize(1),
    )


@contextlib.contextmanager
def serve_replay(blocks: int, width: int, sources: Sources) -> Iterator[ReplayTable]:
    """Windows are `width` frames long. It goes into the run's checkpoints, and comes back."""
    with contextlib.ExitStack() as stack:
        channel = sources.replay
        if channel is None:
            saved = next(sources.restored.glob(REPLAY), None) if sources.restored else None
            channel = own = stack.enter_context(serve(table(blocks), sources.scratch, saved))
            sources.savers.append(lambda folder: own.save(folder / REPLAY))
        replay = ReplayTable(channel, blocks, width, sources.seed)
        if sources.restored:
            replay.restore(sources.restored)
        sources.savers.append(replay.save)
        yield replay
