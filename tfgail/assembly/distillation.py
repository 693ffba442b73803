"""Fits an actor to another policy's actions, with the loss that it is trained on offline."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.cloning import schedules
from tfgail.agents.cloning.learner import CloningLearner, LearnerConfig
from tfgail.agents.cloning.losses import ActorLoss, Frames
from tfgail.agents.gradient_updater import compiled
from tfgail.core.demonstrations import Demonstrations
from tfgail.feeds.windows import WindowSampler
from tfgail.networks.actor import Actor

# The gradient steps and the batch size. Images and windows cost far more than single vectors.
_VECTORS, _IMAGES_OR_WINDOWS = (5000, 256), (1000, 32)
_STEPS_PER_CALL = 20
_LEARNING_RATE, _MAX_NORM = 3e-3, 1.0
_WINDOW_LENGTH = 32


def distil(
    actor: Actor, variables: Sequence[tf.Variable], episodes: Demonstrations, seed: int
) -> None:
    """Trains `variables` so that `actor` takes the episodes' actions, in chunks if it has any."""
    history = (actor.encoder.max_history or _WINDOW_LENGTH) if actor.is_recurrent else 1
    length = history + actor.lookahead if actor.is_recurrent or actor.lookahead else None
    is_costly = actor.is_recurrent or actor.preprocessor.spec.images
    steps, batch_size = _IMAGES_OR_WINDOWS if is_costly else _VECTORS
    config = LearnerConfig(
        schedule=schedules.cosine(_LEARNING_RATE, steps), gradient_clipping=_MAX_NORM
    )
    counter = common.step_counter(None)
    learner = CloningLearner(ActorLoss(actor, seed=seed, counter=counter), variables, config, actor)

    def fit(batches: Frames) -> None:
        def batch_at(index: tf.Tensor) -> tuple[Frames, None]:
            counter.assign_add(1)
            return common.gather(batches, index), None

        learner.run(batch_at, _STEPS_PER_CALL)

    # XLA's CPU kernels are slow for attention and convolutions.
    compiled_fit = tf.function(fit, autograph=False) if is_costly else compiled(fit, actor)
    sampler = WindowSampler(episodes, math.inf, length, actor.lookahead)
    random = np.random.default_rng(seed)
    buffers = itertools.chain.from_iterable(map(sampler.epoch, itertools.repeat(random)))
    for indices, gather in itertools.islice(buffers, steps // _STEPS_PER_CALL):
        batches = gather(np.resize(indices, (_STEPS_PER_CALL, batch_size)))
        compiled_fit(Frames(batches.observation, batches.action, batches.step_type))
