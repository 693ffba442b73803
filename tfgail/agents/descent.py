"""Gradient descent, as it runs inside compiled code."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfgail.ops import replicas

# Returns the loss to descend, and figures to report.
Objective = Callable[..., tuple[tf.Tensor, Any]]


def compiled(function: Callable[..., Any]) -> Any:
    """One XLA function. AutoGraph stays off, since rewriting the source takes seconds."""
    return tf.function(function, jit_compile=True, autograph=False)


def adam(learning_rate: Any) -> Any:
    # The legacy class is one fused operation for each variable, and traces much faster.
    return tf.keras.optimizers.legacy.Adam(learning_rate, epsilon=1e-6)


class Descent(tf.Module):
    """An optimiser, the variables that it moves, and the greatest joint norm of their gradients."""

    def __init__(
        self, optimizer: Any, variables: Sequence[tf.Variable], max_norm: float | None
    ) -> None:
        super().__init__()
        self._optimizer = optimizer
        self.moved = tuple(variables)
        self._max_norm = max_norm
        # Slots made during the first call would have every enclosing function traced twice.
        if isinstance(optimizer, tf.keras.optimizers.legacy.Optimizer):
            optimizer._create_all_weights(variables)
        elif isinstance(optimizer, tf.keras.optimizers.Optimizer):
            optimizer.build(variables)

    def step(self, objective: Objective, *, apply: bool = True) -> Any:
        """Returns the figures of `objective()`, and with `apply` descends it once."""
        if not apply:
            return objective()[1]
        gradients, figures = self.gradients(objective)
        self.apply(gradients)
        return figures

    def gradients(self, objective: Objective) -> tuple[list[tf.Tensor], Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(self.moved))
            loss, figures = objective()
        zero = tf.UnconnectedGradients.ZERO
        gradients = tape.gradient(loss, list(self.moved), unconnected_gradients=zero)
        return replicas.summed(gradients), figures

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        if self._max_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._max_norm)
        summed = {"experimental_aggregate_gradients": False} if replicas.count() > 1 else {}
        self._optimizer.apply_gradients(zip(gradients, self.moved, strict=True), **summed)

    def run(
        self,
        objective: Objective,
        steps: Any,
        figure_count: int,
        go_on: Callable[[tf.Tensor], Any] = lambda figures: True,
    ) -> tf.Tensor:
        """Descends `objective(0)`, `objective(1)`, ... and returns their mean figures.

        It stops after `steps`, or once the latest figures fail `go_on`.
        """

        def body(index: tf.Tensor, sums: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            figures = self.step(lambda: objective(index))
            return index + 1, sums + figures, figures

        zeros = tf.zeros(figure_count)
        taken, sums, _ = tf.while_loop(
            lambda index, _, latest: tf.logical_and(index < steps, go_on(latest)),
            body,
            (tf.constant(0), zeros, zeros),
        )
        return sums / tf.cast(tf.maximum(taken, 1), tf.float32)
