"""Gradient descent, as it runs inside compiled code."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfgail.networks.model import Model
from tfgail.ops import replicas
from tfgail.storage import names, optimizers

# Returns the loss to minimise, and the metrics to report.
Objective = Callable[..., tuple[tf.Tensor, Any]]


def compiled(function: Callable[..., Any], *models: Model) -> Any:
    """Returns one `tf.function`, which runs under XLA if all `models` allow it.

    AutoGraph stays off, since rewriting the source takes seconds.
    """
    jit_compile = all(model.jit_compile for model in models)
    return tf.function(function, jit_compile=jit_compile, autograph=False)


def adam(learning_rate: Any) -> Any:
    # The legacy class is one fused operation for each variable, and traces much faster.
    return tf.keras.optimizers.legacy.Adam(learning_rate, epsilon=1e-6)


def trainable_variables(*modules: Any) -> list[tf.Variable]:
    """Returns the variables to train, without those of frozen layers."""
    found: dict[int, tf.Variable] = {}
    for module in modules:
        layers = (x for x in module.submodules if isinstance(x, tf.keras.layers.Layer))
        frozen = {id(variable) for layer in layers for variable in layer.non_trainable_weights}
        ordered = (*module.trainable_variables, *names.named_variables(module).values())
        found |= {id(v): v for v in ordered if v.trainable and id(v) not in frozen}
    return list(found.values())


class GradientUpdater:
    """Applies an optimiser to some variables. Its owner stores `optimizer`.

    Args:
        optimizer: Any Keras or `tf.compat.v1` optimiser.
        variables: The variables that it updates.
        max_norm: The greatest global norm of their gradients, or None.
        models: Those whose regularisation losses are added to every objective.
        owner: The module that names the variables, if the models do not.
    """

    def __init__(
        self,
        optimizer: Any,
        variables: Sequence[tf.Variable],
        max_norm: float | None = None,
        models: Sequence[Model] = (),
        owner: Any = None,
    ) -> None:
        self.optimizer, self.variables = optimizer, list(variables)
        self._max_norm, self._models = max_norm, models
        optimizers.build(optimizer, self.variables, [owner] if owner else models)

    @classmethod
    def of(
        cls, optimizer: Any, models: Sequence[Model], max_norm: float | None
    ) -> "GradientUpdater":
        """Returns an updater of all that `models` can train."""
        return cls(optimizer, trainable_variables(*models), max_norm, models)

    def step(self, objective: Objective, *, apply: bool = True) -> Any:
        """Returns the metrics of `objective()`, and with `apply` takes one gradient step on it."""
        if not apply:
            return objective()[1]
        gradients, metrics = self.gradients(objective)
        self.apply(gradients)
        return metrics

    def gradients(self, objective: Objective) -> tuple[list[tf.Tensor], Any]:
        """Returns the gradients, summed over any replicas, and the metrics."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            loss, metrics = objective()
            for penalty in (x for m in self._models for x in m.encoder.regularization_losses()):
                loss += penalty / replicas.count()
        zero = tf.UnconnectedGradients.ZERO
        gradients = tape.gradient(loss, self.variables, unconnected_gradients=zero)
        return replicas.summed([tf.convert_to_tensor(x) for x in gradients]), metrics

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        if self._max_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._max_norm)
        summed = {"experimental_aggregate_gradients": False} if replicas.count() > 1 else {}
        self.optimizer.apply_gradients(zip(gradients, self.variables, strict=True), **summed)

    def shrink_kernels(self, fraction: tf.Tensor) -> None:
        """Applies decoupled weight decay (Loshchilov and Hutter 2019) to the dense kernels."""
        kernels = [x for x in self.variables if x.shape.rank == 2]
        replicas.update_each(kernels, lambda x, by: x.assign(x * (1 - by)), fraction)

    def run(
        self,
        objective: Objective,
        steps: Any,
        metric_count: int = 0,
        continue_fn: Callable[[tf.Tensor], Any] = lambda metrics: True,
    ) -> tf.Tensor:
        """Steps on `objective(0)`, `objective(1)`, ... and returns their mean vector of metrics.

        It stops after `steps`, or once `continue_fn` is false of the latest metrics.
        """

        def body(index: tf.Tensor, sums: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            metrics = tf.convert_to_tensor(self.step(lambda: objective(index)))
            return index + 1, sums + metrics, metrics

        zeros = tf.zeros(metric_count)
        taken, sums, _ = tf.while_loop(
            lambda index, _, latest: tf.logical_and(index < steps, continue_fn(latest)),
            body,
            (tf.constant(0), zeros, zeros),
        )
        return sums / tf.cast(tf.maximum(taken, 1), tf.float32)
