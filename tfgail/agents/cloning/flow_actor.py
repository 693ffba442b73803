"""Describes the actor of `FlowAgent`, from its settings and the demonstrations."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfgail.agents.cloning import flow_sizes
from tfgail.agents.cloning.bc import usual_head
from tfgail.core import specs
from tfgail.core.angles import nearest
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import LOGGER, UserError, check_integers
from tfgail.core.features import TaskFeatures
from tfgail.data.cleaning.angles import find_angles
from tfgail.data.cleaning.signals import Column, Table
from tfgail.data.cleaning.stage import steps_of
from tfgail.networks.actor import Actor
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.backbones.keypoints import PRETRAINED_SIDE
from tfgail.networks.instructions import read_instruction
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Preprocessor, Splitter


def describe_actor(
    features: TaskFeatures,
    demonstrations: Demonstrations,
    *,
    head: Part | None,
    history: int,
    width: int,
    angles: Sequence[int] | None,
    instruction: str | None,
    image_encoder: str,
    tune_image_encoder: bool,
    image_size: int | None,
    splitter: Splitter | None,
) -> ActorConfig:
    """Takes `FlowAgent`'s arguments, and the "flow" head, or None for a regression.

    A single choice needs no such head either.
    """
    check_integers(1, image_size=image_size or 1)
    place, vocabulary, _ = read_instruction(
        features.observation, splitter, instruction, None, demonstrations
    )
    trunk: str | None = str(image_encoder)
    preprocessor, projection = Part("plain"), None
    if features.has_images and trunk != "small" and not tune_image_encoder:
        side = image_size or PRETRAINED_SIDE
        preprocessor, trunk = Part("frozen_images", model=trunk, image_size=side), None
    numbers = Preprocessor(
        features.observation, None, splitter, instruction=place, standardize=False
    )
    encoder = Part(
        "history",
        backbone=Part("keypoints", trunk=trunk, side=image_size),
        history=history,
        angles=_angles(angles, numbers, demonstrations),
        vocabulary=vocabulary,
    )
    is_discrete = not any(map(specs.is_continuous, tf.nest.flatten(features.action_spec)))
    if head is None or (is_discrete and head.options["chunk_size"] == 1):
        head = Part("categorical") if is_discrete else usual_head(1, weight_prior=True)
        projection = Part("mlp", layers=[width] * 2)
    return ActorConfig(
        features,
        head,
        encoder,
        projection,
        splitter=splitter,
        preprocessor=preprocessor,
        instruction=place,
    )


def state_changes(actor: Actor, demonstrations: Demonstrations) -> np.ndarray:
    """Returns the demonstrated changes of the state's numbers at each step, without any wraps."""
    table = actor.preprocessor.demonstrated_numbers(demonstrations)
    periods = np.maximum(actor.preprocessor.periods_going_round, actor.encoder.periods)
    return nearest(flow_sizes.changes_per_step(table, demonstrations), 0, periods)


def _angles(
    given: Sequence[int] | None, preprocessor: Preprocessor, demonstrations: Demonstrations
) -> list[int]:
    """Returns the columns of the state that the encoder reads as a sine and a cosine."""
    count = len(preprocessor.periods)
    if given is not None:
        if not isinstance(given, list | tuple) or not all(x in range(count) for x in given):
            raise UserError(
                f"angles must list indices of the state's {count} numbers, not {given!r}."
            )
        return sorted(set(given))
    if preprocessor.periods.any() or not count or "angles" not in steps_of(demonstrations):
        return np.flatnonzero(preprocessor.periods_going_round).tolist()
    # In a user's own pipeline the demonstrations have not been cleaned, so none is marked yet.
    columns = tuple(Column(0, "", index, str(index)) for index in range(count))
    bounds = np.cumsum([0, *map(len, demonstrations.episodes)])
    table = Table(preprocessor.demonstrated_numbers(demonstrations), columns, bounds)
    found = [i for i, x in find_angles(table, "observations").items() if x.period == 2 * math.pi]
    if found:
        LOGGER.info(
            "The state's numbers %s wrap around by 2 pi, so they are read as angles. "
            "tfgail.FlowAgent.angles = [] reads them as plain numbers.",
            found,
        )
    return found
