"""The supervised update, which every kind of cloning takes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfgail.agents.gradient_updater import GradientUpdater, adam
from tfgail.core.errors import check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.mlp import MLP
from tfgail.ops import replicas

# A Gaussian prior on the weights smooths a continuous policy between a few demonstrated steps.
_PRIOR_VARIANCE = 0.25


class Losses(NamedTuple):
    """A supervised loss and its metrics, each of which is () where it is not measured.

    Attributes:
        loss: What is minimised.
        action_error: The greedy action's mean squared error, or its rate of wrong choices.
        energy_score: The energy score of a generative head's chunks.
    """

    loss: tf.Tensor
    action_error: Any = ()
    energy_score: Any = ()


# Maps a batch, its weights or None, and whether it is trained on, to means over the batch.
Loss = Callable[[Any, Any, bool], Losses]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerConfig:
    """How a `CloningLearner` turns gradients into updates.

    Attributes:
        schedule: Maps the number of steps so far to the rate of the default optimiser, Adam.
        optimizer: An optimiser in place of that one. The weights then do not decay.
        gradient_clipping: The greatest global norm of the gradients, or None.
        weight_decay: The fraction of each dense kernel that a step removes, over the learning rate.
        prior_steps: The number of demonstrated steps that share a Gaussian prior on the weights of
            the actor's MLP, or 0 for no prior. It applies if the head asks for it.
        nonfinite_gradients: If given, gradient values that are not finite are zeroed, and counted
            in this variable.
    """

    schedule: Any
    optimizer: Any = None
    gradient_clipping: float | None = None
    weight_decay: float = 0.0
    prior_steps: int = 0
    nonfinite_gradients: tf.Variable | None = None

    def __post_init__(self) -> None:
        check_limits(gradient_clipping=self.gradient_clipping)
        check_numbers(0, weight_decay=self.weight_decay)


class CloningLearner:
    """Minimises a supervised loss. Its owner compiles it, and stores `optimizer`.

    Args:
        loss: The loss, such as an `ActorLoss`.
        variables: The variables that it trains.
        config: The settings of the update.
        actor: The actor that they belong to, whose prior and regularisation losses are added.
        owner: The module that names the variables, if there is no actor.
    """

    def __init__(
        self,
        loss: Loss,
        variables: Sequence[tf.Variable],
        config: LearnerConfig,
        actor: Actor | None = None,
        owner: Any = None,
    ) -> None:
        self.loss, self._config, self._actor = loss, config, actor
        self.optimizer = config.optimizer or adam(config.schedule)
        self._updater = GradientUpdater(
            self.optimizer, variables, config.gradient_clipping, [actor] if actor else [], owner
        )

    def step(self, batch: Any, weights: Any) -> Losses:
        """Takes one gradient step, and returns the losses before it, without the prior."""
        config = self._config

        def objective() -> tuple[tf.Tensor, Losses]:
            losses = self.loss(batch, weights, True)
            return losses.loss + self._prior(), losses

        gradients, losses = self._updater.gradients(objective)
        if config.nonfinite_gradients is not None:
            gradients = _finite(gradients, config.nonfinite_gradients)
        if config.weight_decay and not config.optimizer:
            rate = config.schedule(self.optimizer.iterations)
            self._updater.shrink_kernels(config.weight_decay * rate)
        self._updater.apply(gradients)
        return losses

    def run(self, batch_at: Callable[[tf.Tensor], tuple[Any, Any]], steps: Any) -> None:
        """Steps on the batch and weights `batch_at(0)`, `batch_at(1)`, ... in one loop."""

        def body(index: tf.Tensor) -> list[tf.Tensor]:
            self.step(*batch_at(index))
            return [index + 1]

        tf.while_loop(lambda index: index < steps, body, [tf.constant(0)])

    def _prior(self) -> Any:
        """Returns one demonstrated step's share of the prior, as this replica's part."""
        actor, steps = self._actor, self._config.prior_steps
        if not (steps and actor and actor.head.weight_prior and isinstance(actor.projection, MLP)):
            return 0.0
        whole = tf.nn.l2_loss(actor.projection.parameters) / _PRIOR_VARIANCE
        return whole / (steps * replicas.count())


def _finite(gradients: list[tf.Tensor], counter: tf.Variable) -> list[tf.Tensor]:
    """Zeroes the values that are not finite, and adds their number to `counter`."""

    def zeroed() -> tuple[list[tf.Tensor], tf.Tensor]:
        finite = [tf.math.is_finite(gradient) for gradient in gradients]
        return (
            [tf.where(ok, g, tf.zeros_like(g)) for ok, g in zip(finite, gradients, strict=True)],
            tf.add_n([tf.math.count_nonzero(~ok) for ok in finite]),
        )

    # One sum tells whether there is anything to zero, which there seldom is.
    total = tf.add_n([tf.cast(tf.reduce_sum(gradient), tf.float32) for gradient in gradients])
    result, count = tf.cond(
        tf.math.is_finite(total), lambda: (gradients, tf.zeros((), tf.int64)), zeroed
    )
    counter.assign_add(count)
    return result
