"""The settings that `FlowAgent` takes from the demonstrations."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgail.core import chunking
from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import leaves
from tfgail.core.features import features_of
from tfgail.data import probes

_MIN_STEPS, _MAX_STEPS = 3000, 60_000
# The width for data sets of fewer steps than each limit. It seldom changes when data is added.
_WIDTHS = ((5000, 128), (200_000, 160), (math.inf, 384))
# The state noise is a multiple of a column's change per step, but of no more than this.
_MAX_STEP_CHANGE = 0.1
# A larger change is a jump if it is this many times any other within this many steps.
_JUMP_RATIO, _JUMP_REACH = 5, 4
# Weight decay acts as a prior, so it is this over the number of steps, within these limits.
_PRIOR_STEPS, _MIN_DECAY, _MAX_DECAY = 6000, 0.1, 3.0
# These distances between neighbouring episodes are in standard deviations.
_MIN_SPACING, _DENSE_SPACING, _SPARSE_SPACING = 0.02, 0.035, 0.15
# A Fourier feature turns by about this many radians from one episode to its neighbour.
_PHASE_PER_SPACING = 0.2
_SHORT_PLAY, _DENSE_PLAY = 0.25, 0.125
# Densely covered states hold finer detail, which takes this many times the steps to learn.
_DENSE_LENGTHENING = 3
_REGRESSION_WIDTH, _REGRESSION_STEPS = 64, 10_000


class FlowSizes(NamedTuple):
    """The defaults of `FlowAgent`'s and `FlowHead`'s arguments, and of the feed's batch size."""

    chunk_size: int
    history: int
    width: int
    total_steps: int
    weight_decay: float
    batch_size: int
    played_fraction: float = 0.5
    fine_detail: float = 0.0
    max_state_noise: float = math.inf
    generative: bool = True


def sizes_for(
    demonstrations: Demonstrations, observation_spec: Any, *, masked: bool, may_regress: bool = True
) -> FlowSizes:
    """Gives chunks and a history to all but a reactive expert, and more data a larger network.

    A reactive expert's actions change quickly and follow from each observation. A history would
    only let its clone copy the last action (de Haan et al. 2019). If it is deterministic too,
    and its episodes lie far apart, a small regression is smoother between them than a flow is.
    """
    parts, steps = tf.nest.flatten(features_of(observation_spec)), demonstrations.num_steps
    has_images = any(part.is_image for part in parts)
    has_state = any(not part.is_image and part.kind != "text" for part in parts)
    chunk_size = 1 if masked else chunk_size_for(demonstrations)
    decay = float(np.clip(_PRIOR_STEPS / steps, _MIN_DECAY, _MAX_DECAY))
    sizes = FlowSizes(
        chunk_size=chunk_size,
        history=2 if chunk_size > 1 or (has_images and not has_state) else 1,
        width=next(width for limit, width in _WIDTHS if steps < limit),
        total_steps=_within_limits(steps),
        weight_decay=_MIN_DECAY if has_images else decay,
        batch_size=64 if has_images else 256,
    )
    if has_images:
        return sizes
    if chunk_size > 1:
        return _by_spacing(sizes, demonstrations)
    is_sparse = may_regress and probes.spacing(demonstrations) > _SPARSE_SPACING
    if not (is_sparse and probes.is_deterministic(demonstrations)):
        return sizes
    return sizes._replace(
        generative=False,
        width=_REGRESSION_WIDTH,
        weight_decay=0.0,
        total_steps=max(sizes.total_steps, _REGRESSION_STEPS),
    )


def _by_spacing(sizes: FlowSizes, demonstrations: Demonstrations) -> FlowSizes:
    """Adapts a policy with chunks to how closely the episodes pass each other."""
    spacing = max(probes.spacing(demonstrations), _MIN_SPACING)
    if spacing > _SPARSE_SPACING:
        # Between such episodes a plan is rough. One of changes ages well, but old targets pull
        # back to where it began.
        are_targets = probes.are_position_targets(demonstrations)
        return sizes._replace(played_fraction=_SHORT_PLAY) if are_targets else sizes
    if spacing > _DENSE_SPACING:
        return sizes
    # Where other episodes pass this close, there is nothing between them to smooth over.
    return sizes._replace(
        total_steps=_within_limits(_DENSE_LENGTHENING * demonstrations.num_steps),
        played_fraction=_DENSE_PLAY,
        weight_decay=_MIN_DECAY,
        fine_detail=_PHASE_PER_SPACING / spacing,
        max_state_noise=spacing,
    )


def _within_limits(steps: float) -> int:
    return int(np.clip(round(steps, -3), _MIN_STEPS, _MAX_STEPS))


def chunk_size_for(demonstrations: Demonstrations) -> int:
    """Goes by the continuous parts of the action, so that a gripper does not prevent chunks."""
    episodes = demonstrations.episodes
    numbers = [tuple(x for x in leaves(e.actions) if x.dtype.kind == "f") for e in episodes]
    if not numbers[0]:
        return 1
    pairs = zip(episodes, numbers, strict=True)
    continuous = (dataclasses.replace(episode, actions=actions) for episode, actions in pairs)
    size = chunking.chunk_size(with_episodes(demonstrations, continuous))
    is_intended = size == 1 and probes.has_unseen_intent(demonstrations)
    return chunking.MAX_CHUNK_SIZE if is_intended else size


def changes_per_step(table: np.ndarray, demonstrations: Demonstrations) -> np.ndarray:
    """Returns the differences of successive rows, one for each step, within each episode."""
    starts = np.cumsum([len(episode) for episode in demonstrations.episodes])[:-1]
    return np.delete(np.diff(table, axis=0), starts - 1, 0)


def noise_scale(changes: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Returns each column's typical change per step, in standard deviations.

    Jumps do not count. A goal that is put elsewhere now and then is exact in between, and noise
    on it would only blur where to go.
    """
    sizes = np.abs(changes) / scale
    sizes[_are_jumps(sizes)] = 0
    typical = np.sqrt(np.square(sizes).sum(0) / max(len(sizes), 1))
    return np.minimum(typical, _MAX_STEP_CHANGE).astype(np.float32)


def _are_jumps(sizes: np.ndarray) -> np.ndarray:
    from scipy import ndimage  # It is slow to import.

    others = np.arange(-_JUMP_REACH, _JUMP_REACH + 1)[:, None] != 0
    nearby = ndimage.maximum_filter(sizes, footprint=others, mode="constant")
    return sizes > np.maximum(_JUMP_RATIO * nearby, _MAX_STEP_CHANGE)
