"""Fits an actor to another policy's actions, with the loss that it is trained on offline."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.gradient_updater import GradientUpdater, adam, compiled
from tfgail.agents.random_stream import RandomStream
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
    schedule = tf.keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    updater = GradientUpdater(adam(schedule), variables, _MAX_NORM)
    stream = RandomStream()

    def fit(batches: Any) -> None:
        def objective(index: tf.Tensor) -> tuple[tf.Tensor, Any]:
            observation, action, step_type = tf.nest.map_structure(lambda x: x[index], batches)
            noise_seed = stream.seed()
            losses = actor.cloning_losses(observation, action, step_type, noise_seed, training=True)
            return common.supervised_means([losses.loss], step_type, None, actor.lookahead)[0], []

        updater.run(objective, _STEPS_PER_CALL)

    # XLA's CPU kernels are slow for attention and convolutions.
    compiled_fit = tf.function(fit, autograph=False) if is_costly else compiled(fit, actor)
    sampler = WindowSampler(episodes, math.inf, length, actor.lookahead)
    random = np.random.default_rng(seed)
    buffers = itertools.chain.from_iterable(map(sampler.epoch, itertools.repeat(random)))
    for indices, gather in itertools.islice(buffers, steps // _STEPS_PER_CALL):
        batches = gather(np.resize(indices, (_STEPS_PER_CALL, batch_size)))
        compiled_fit((batches.observation, batches.action, batches.step_type))
