"""Heads for discrete actions, which respect a mask of legal actions."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions.shifted_categorical import ShiftedCategorical

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.networks.action_codec import class_count
from tfgail.networks.heads.base import Head, NumpySampler

# The logit of an illegal action. Minus infinity would make its entropy term NaN.
ILLEGAL = -1e9


class CategoricalHead(Head):
    """An independent categorical distribution for each element of a discrete array.

    The likelihood is TensorFlow's log-softmax, whose values for each class also show which are
    masked. TensorFlow Probability's is about as fast.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        (self._leaf,) = tf.nest.flatten(spec)
        self.classes = class_count(self._leaf)
        self.size = self.codec.width * self.classes
        # An element with fewer values than the widest never takes the rest.
        self._exists = np.arange(self.classes) <= (self.codec.high - self.codec.low)[:, None]

    def stored_parts(self) -> dict[str, Any]:
        return {}

    def read(self, output: tf.Tensor, mask: Any) -> tf.Tensor:
        """A mask that allows nothing, as at the end of an episode, is taken to allow all."""
        if not tf.nest.flatten(mask):
            return output
        width, exists = mask.shape[1:].num_elements(), self._exists.ravel()
        if width not in (exists.size, exists.sum()):
            raise UserError(
                f"The action mask has shape {mask.shape[1:]}, but it needs one entry for each of "
                f"the action's {exists.sum()} values."
            )
        flat = tf.cast(tf.reshape(mask, [-1, width]), tf.float32)
        if width < exists.size:
            flat = tf.gather(flat, exists.cumsum() - 1, axis=1)
        legal = tf.abs(tf.reshape(flat, [-1, *self._exists.shape])) * self._exists
        allowed = (legal > 0) | (tf.reduce_max(legal, -1, keepdims=True) <= 0)
        return tf.where(tf.reshape(allowed, [-1, exists.size]), output, ILLEGAL)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.argmax(self._logits(output), -1), tf.float32) + self.codec.low

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        uniform = tf.random.stateless_uniform(tf.shape(output), seed, 1e-20, 1.0)
        return self.mode(output - tf.math.log(-tf.math.log(uniform)))

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._log_probs(output) * self.codec.encode(action), -1)

    def loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """A demonstrated action that its own mask forbids is not learned from."""
        log_probs = self._log_probs(output)
        legal = tf.where(log_probs > ILLEGAL / 2, log_probs, 0.0)
        return -tf.reduce_sum(legal * self.codec.encode(action), -1)

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        log_probs = self._log_probs(output)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)

    def probabilities(self, output: tf.Tensor) -> list[tf.Tensor | None]:
        shape = [-1, *self._leaf.shape, self.classes]
        return [tf.reshape(tf.nn.softmax(self._logits(output)), shape)]

    def distribution(self, output: tf.Tensor, outer_shape: list[Any]) -> Any:
        leaf, low = self._leaf, self.codec.low
        logits = tf.reshape(self._logits(output), [*outer_shape, *leaf.shape, self.classes])
        each = tfp.distributions.Categorical(logits, dtype=leaf.dtype)
        if low.any():
            shift = tf.cast(low.reshape(leaf.shape), leaf.dtype)
            each = ShiftedCategorical(logits, dtype=leaf.dtype, shift=shift)
        return tfp.distributions.Independent(each, len(leaf.shape))

    def numpy_sampler(self, random: np.random.Generator | None) -> NumpySampler:
        offsets = self._offsets()

        def sample(x: np.ndarray) -> np.ndarray:
            x = x[:, : offsets.size] if random is None else x + random.gumbel(size=x.shape)
            return (x.reshape(len(x), *offsets.shape) + offsets).argmax(-1) + self.codec.low

        return sample

    def _offsets(self) -> np.ndarray:
        return np.where(self._exists, 0, ILLEGAL).astype(np.float32)

    def _logits(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reshape(output, [-1, *self._exists.shape]) + self._offsets()

    def _log_probs(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.nn.log_softmax(self._logits(output)), [-1, self._exists.size])


class QHead(CategoricalHead):
    """One value for each action, with epsilon-greedy exploration. Cloning treats them as logits.

    Args:
        spec: One discrete action.
        epsilon: The initial probability of a uniformly random legal action.
        dueling: Whether the network gives advantages and the state's value (Wang et al. 2016).
    """

    def __init__(self, spec: Any, epsilon: float, *, dueling: bool) -> None:
        if specs.size(spec) != 1 or specs.is_continuous(tf.nest.flatten(spec)[0]):
            raise UserError(
                f"DQN needs one discrete action, not {specs.describe(spec)}. "
                "Use PPO, or for continuous actions SAC or DDPG."
            )
        super().__init__(spec)
        self.size += dueling
        self._dueling = dueling
        self.epsilon = tf.Variable(float(epsilon), trainable=False, name="epsilon")

    def stored_parts(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon}

    @property
    def exploration_variables(self) -> list[tf.Variable]:
        return [self.epsilon]

    def read(self, output: tf.Tensor, mask: Any) -> tf.Tensor:
        """Returns the action values, [N, classes]."""
        if self._dueling:
            advantages = output[:, :-1]
            output = output[:, -1:] + advantages - tf.reduce_mean(advantages, -1, keepdims=True)
        return super().read(output, tf.nest.flatten(mask)[0] if tf.nest.flatten(mask) else ())

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        draws = tf.random.stateless_uniform([tf.shape(output)[0], self.classes + 1], seed)
        explores = (draws[:, -1:] < self.epsilon) & (output > ILLEGAL / 2)
        return self.mode(tf.where(explores, draws[:, :-1], output))

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    distribution = Head.distribution

    def numpy_sampler(self, random: np.random.Generator | None) -> NumpySampler:
        greedy, epsilon = super().numpy_sampler(None), self.epsilon.numpy()
        if random is None:
            return greedy
        return lambda x: greedy(
            np.where(random.random((len(x), 1)) < epsilon, random.random(x.shape), x)
        )
