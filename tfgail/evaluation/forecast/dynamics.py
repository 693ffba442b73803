"""A small network in NumPy that predicts how the state changes."""

import itertools

import numpy as np

_WIDTH, _BATCH_SIZE, _LEARNING_RATE = 128, 128, 3e-3
# Errors above this count linearly. A squared error would blur contacts, and so let objects drift.
_HUBER_DELTA = 0.1


class DynamicsNetwork:
    """Two ReLU layers beside a linear map, fitted by Adam.

    It has no graph to trace and draws from no global random state, so it costs a short run little
    and changes nothing else in it.

    Args:
        inputs: Standardised inputs, [N, D].
        targets: Standardised changes, [N, K].
        steps: The number of gradient steps.
    """

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, steps: int) -> None:
        random, widths = np.random.default_rng(0), (inputs.shape[1], _WIDTH, _WIDTH)
        hidden = [random.normal(0, (2 / a) ** 0.5, (a, b)) for a, b in itertools.pairwise(widths)]
        outputs = [np.zeros((width, targets.shape[1])) for width in (_WIDTH, widths[0])]
        biases = [np.zeros(width) for width in (_WIDTH, _WIDTH, targets.shape[1])]
        self._weights = [x.astype(np.float32) for x in (*hidden, *outputs, *biases)]
        means, squares = ([np.zeros_like(x) for x in self._weights] for _ in range(2))
        inputs, targets = inputs.astype(np.float32), targets.astype(np.float32)
        for step in range(1, steps + 1):
            rows = random.integers(len(inputs), size=_BATCH_SIZE)
            rate = _LEARNING_RATE * (1 - step / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            gradients = self.gradients(inputs[rows], targets[rows])
            for weight, mean, square, x in zip(
                self._weights, means, squares, gradients, strict=True
            ):
                mean += 0.1 * (x - mean)
                square += 0.01 * (x * x + 1e-16 - square)
                weight -= rate * mean / np.sqrt(square)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._layers(inputs)[-1]

    def gradients(self, inputs: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """Returns the gradients of the Huber loss, summed over the batch, in the weights' order."""
        first, second, output = self._layers(inputs)
        at_output = (output - targets).clip(-_HUBER_DELTA, _HUBER_DELTA)
        at_second = at_output @ self._weights[2].T * (second > 0)
        at_first = at_second @ self._weights[1].T * (first > 0)
        pairs = (inputs, at_first), (first, at_second), (second, at_output), (inputs, at_output)
        return [x.T @ y for x, y in pairs] + [x.sum(0) for x in (at_first, at_second, at_output)]

    def _layers(self, inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        kernel_1, kernel_2, kernel_3, linear, bias_1, bias_2, bias_3 = self._weights
        first = np.maximum(inputs @ kernel_1 + bias_1, 0)
        second = np.maximum(first @ kernel_2 + bias_2, 0)
        return first, second, second @ kernel_3 + inputs @ linear + bias_3
