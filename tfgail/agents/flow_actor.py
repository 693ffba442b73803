"""Builds the actor of `FlowAgent`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.agents import flow_sizes
from tfgail.core import specs
from tfgail.core.angles import nearest
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.errors import LOGGER, UserError, check_integers
from tfgail.networks.actor import Actor
from tfgail.networks.encoders.control import ControlEncoder
from tfgail.networks.encoders.keypoints import KeypointEncoder, SmallBackbone
from tfgail.networks.frozen_images import FrozenImagePreprocessor
from tfgail.networks.heads.base import Head
from tfgail.networks.heads.categorical import CategoricalHead
from tfgail.networks.heads.nested import head_for
from tfgail.networks.instructions import read_instruction
from tfgail.networks.mlp import MLP
from tfgail.networks.model import Identity
from tfgail.networks.preprocessor import Preprocessor, Splitter
from tfgail.networks.resnet import ResNet
from tfgail.ops import images

_SMALL_SIDE, _PRETRAINED_SIDE = 96, 128


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    """`FlowAgent`'s arguments of the same names, and a function that makes its head."""

    chunk_size: int
    history: int
    width: int
    angles: Sequence[int] | None
    instruction: str | None
    image_encoder: str
    tune_image_encoder: bool
    image_size: int | None
    splitter: Splitter | None
    make_head: Callable[..., Head]


def build_actor(
    config: ActorConfig, demonstrations: Demonstrations, observation_spec: Any, action_spec: Any
) -> tuple[Actor, np.ndarray]:
    """Returns the actor, and the demonstrated changes of the state's numbers at each step."""
    check_integers(1, image_size=config.image_size or 1)
    instruction = read_instruction(
        observation_spec, config.splitter, config.instruction, None, demonstrations
    )
    is_pretrained = config.image_encoder != "small"
    has_images = any(map(specs.is_image, tf.nest.flatten(observation_spec)))
    is_frozen = has_images and is_pretrained and not config.tune_image_encoder
    if is_frozen:
        preprocessor: Preprocessor = FrozenImagePreprocessor(
            observation_spec,
            config.splitter,
            skip=instruction.skip,
            backbone=ResNet(config.image_encoder, trainable=False),
            image_size=config.image_size or _PRETRAINED_SIDE,
        )
    else:
        preprocessor = Preprocessor(observation_spec, None, config.splitter, skip=instruction.skip)
    preprocessor.use_angles(metadata_of(demonstrations).angles)
    table = preprocessor.demonstrated_numbers(demonstrations)
    changes = flow_sizes.changes_per_step(table, demonstrations)
    periods = preprocessor.periods_going_round
    changes = nearest(changes, 0, periods) if periods.any() else changes
    is_off = config.angles is None and "angles" in metadata_of(demonstrations).keep
    angles = _angles([] if is_off else config.angles, changes)
    radians = [column for column in angles if not periods[column]]
    if config.angles is None:
        angles = sorted({*angles, *np.flatnonzero(periods).tolist()})
    encoder = ControlEncoder(
        preprocessor,
        history=config.history,
        angles=angles,
        instruction=instruction,
        make_camera=functools.partial(_camera, config, is_frozen),
    )
    if config.chunk_size > 1 or any(map(specs.is_continuous, tf.nest.flatten(action_spec))):
        head, projection = config.make_head(action_spec, context_size=encoder.size), Identity()
    else:
        head = head_for(action_spec, CategoricalHead)
        projection = MLP(encoder.size, [config.width] * 2, head.size, output_gain=0.01)
    actor = Actor(preprocessor, encoder, projection, head).built()
    return actor, flow_sizes.unwrapped(changes, radians)


def _angles(given: Sequence[int] | None, changes: np.ndarray) -> list[int]:
    count = changes.shape[1]
    if given is None:
        if found := flow_sizes.find_angles(changes):
            LOGGER.info(
                "The state's numbers %s wrap around by 2 pi, so they are read as angles. "
                "tfgail.FlowAgent.angles = [] reads them as plain numbers.",
                found,
            )
        return found
    if not isinstance(given, list | tuple) or not all(x in range(count) for x in given):
        raise UserError(f"angles must list indices of the state's {count} numbers, not {given!r}.")
    return sorted(set(given))


def _camera(
    config: ActorConfig, is_frozen: bool, shape: Sequence[int], instruction_size: int
) -> KeypointEncoder:
    height, width, channels = shape
    if is_frozen:
        return KeypointEncoder((height, width), channels, None, instruction_size)
    if config.image_encoder == "small":
        side = config.image_size or min(max(height, width), _SMALL_SIDE)
        size = images.fitted_size(height, width, side)
        return KeypointEncoder(size, channels, SmallBackbone((*size, channels)), instruction_size)
    size = images.fitted_size(height, width, config.image_size or _PRETRAINED_SIDE)
    backbone = ResNet(config.image_encoder, trainable=True)
    return KeypointEncoder(size, channels, backbone, instruction_size)
