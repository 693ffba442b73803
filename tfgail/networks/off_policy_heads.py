"""The heads of agents that learn action values."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.networks.heads import CategoricalHead, ContinuousHead, Twin
from tfgail.ops import likelihoods

_LOG_STD_RANGE = (-5.0, 1.0)
# Puts the squared error on the scale of a Gaussian's log-likelihood with a deviation of 0.1.
_CLONING_SCALE = 50.0


class QHead(CategoricalHead):
    """One value for each action; it explores by acting at random with probability `epsilon`.

    With `dueling` (Wang et al. 2016), the output is the actions' advantages and the state's value.
    """

    def __init__(self, spec: Any, epsilon: float, *, dueling: bool) -> None:
        if tf.nest.is_nested(spec) or specs.is_continuous(spec) or specs.size(spec) != 1:
            raise UserError(
                f"DQN needs one discrete action, not {spec}. "
                "Use PPO, or for continuous actions SAC or DDPG."
            )
        super().__init__(spec)
        self.size += dueling
        self._dueling = dueling
        self.epsilon = tf.Variable(float(epsilon), trainable=False, name="epsilon")

    def values(self, output: tf.Tensor) -> tf.Tensor:
        """[N, classes]."""
        if not self._dueling:
            return output
        advantages = output[:, :-1]
        return output[:, -1:] + advantages - tf.reduce_mean(advantages, -1, keepdims=True)

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        draws = tf.random.uniform([tf.shape(output)[0], self.classes + 1], seed=seed)
        return self.mode(tf.where(draws[:, -1:] < self.epsilon, draws[:, :-1], self.values(output)))

    def twin(self, random: np.random.Generator | None) -> Twin:
        best, epsilon = super().twin(None), self.epsilon.numpy()
        if random is None:
            return best
        return lambda x: best(
            np.where(random.random((len(x), 1)) < epsilon, random.random(x.shape), x)
        )


class TanhHead(ContinuousHead):
    """A deterministic action, squashed into the bounds."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        if not specs.is_continuous(spec) or not np.isfinite([self.low, self.high]).all():
            raise UserError(
                f"SAC and DDPG need continuous actions with finite bounds, not {spec}. "
                "Use PPO, or for discrete actions DQN."
            )

    def units(self, output: tf.Tensor) -> tf.Tensor:
        """The greedy action, encoded."""
        return tf.tanh(output[:, : self.width])

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self.decode(self.units(output))

    def cloning_loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return _CLONING_SCALE * tf.reduce_sum(
            tf.square(self.units(output) - self.encode(action)), -1
        )

    def twin(self, random: np.random.Generator | None) -> Twin:
        return lambda x: self.decode_numpy(np.tanh(x[:, : self.width]))


class SquashedGaussianHead(TanhHead):
    """The tanh of a normal variable whose mean and log-deviation are both outputs."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self.size = 2 * self.width

    def draw(self, output: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The encoded action that standard normal `noise` leads to, and its log-density."""
        log_std = tf.clip_by_value(output[:, self.width :], *_LOG_STD_RANGE)
        return likelihoods.squashed_normal(output[:, : self.width], log_std, noise)

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        noise = tf.random.normal([tf.shape(output)[0], self.width], seed=seed)
        return self.decode(self.draw(output, noise)[0])

    def twin(self, random: np.random.Generator | None) -> Twin:
        greedy = super().twin(None)
        if random is None:
            return greedy

        def act(x: np.ndarray) -> np.ndarray:
            std = np.exp(x[:, self.width :].clip(*_LOG_STD_RANGE))
            return greedy(x[:, : self.width] + std * random.standard_normal(std.shape, np.float32))

        return act
