"""Each hand-written layer and likelihood against the library's, side by side.

Run it from the project's root: python -m benchmarks.libraries
It times a loss, its gradient and, where there are weights, an Adam step, on a minibatch of 64. The
first call traces and compiles; a run pays that once for each function that holds the piece.
"""

import statistics
import time
from collections.abc import Callable, Sequence

from tfgail.cli.quiet import quiet_start

quiet_start()

import tensorflow as tf  # noqa: E402
import tensorflow_probability as tfp  # noqa: E402
from tf_agents.specs import BoundedTensorSpec  # noqa: E402

from tfgail.agents.gradient_updater import GradientUpdater, adam  # noqa: E402
from tfgail.networks.encoders.base import FlatEncoder  # noqa: E402
from tfgail.networks.encoders.recurrent import RecurrentEncoder  # noqa: E402
from tfgail.networks.heads.categorical import CategoricalHead  # noqa: E402
from tfgail.networks.mlp import MLP  # noqa: E402
from tfgail.networks.preprocessor import Features  # noqa: E402
from tfgail.networks.transformer.attention import Block  # noqa: E402
from tfgail.ops import bins, likelihoods  # noqa: E402

tfd, layers = tfp.distributions, tf.keras.layers
ROWS, REPEATS, STEPS = 64, 5, 200
# A function of no arguments that gives a tensor, and the variables that it depends on.
Piece = tuple[Callable[[], tf.Tensor], Sequence[tf.Variable]]


def noise(*shape: int) -> tf.Variable:
    return tf.Variable(tf.random.normal([ROWS, *shape]))


def mlp(ours: bool) -> Piece:
    x = noise(17)
    network = MLP(17, (64, 64), 6, output_gain=1.0)
    if not ours:
        dense = [layers.Dense(64, "tanh"), layers.Dense(64, "tanh"), layers.Dense(6)]
        network = tf.keras.Sequential([tf.keras.Input([17]), *dense])
    return lambda: network(x), network.trainable_variables


def gru(ours: bool) -> Piece:
    x, spec = noise(32, 17), Features(tf.TensorSpec([17]))
    if ours:
        encoder = RecurrentEncoder(spec, FlatEncoder(spec), 32)
        step_type = tf.ones([ROWS, 32], tf.int32)
        return (
            lambda: encoder.unroll(Features(tf.reshape(x, [-1, 17])), step_type, None)[0],
            encoder.trainable_variables,
        )
    cell = layers.GRUCell(32, reset_after=False)
    cell.build([None, 17])

    def unroll() -> tf.Tensor:
        inputs, empty = tf.transpose(x, [1, 0, 2]), tf.zeros([ROWS, 32])
        return tf.scan(lambda state, step: cell(step, [state])[0], inputs, empty)

    return unroll, cell.trainable_variables


def attention(ours: bool) -> Piece:
    x, block, layer = noise(18, 64), Block(6, 64, 4, 64, 1.0), layers.MultiHeadAttention(4, 16)
    mask = tf.linalg.band_part(tf.ones([1, 18, 18]), -1, 0)
    if ours:
        parts = block.stored_parts()
        variables = [*parts["qkv"].trainable_variables, *parts["output"].trainable_variables]
        return lambda: block.attend(x, (mask - 1) * 1e9), variables
    layer(x, x)
    return lambda: layer(x, x, attention_mask=mask), layer.trainable_variables


def categorical(ours: bool) -> Piece:
    logits, head = noise(6), CategoricalHead(BoundedTensorSpec((), tf.int32, 0, 5))
    action = tf.cast(tf.range(ROWS) % 6, tf.float32)[:, None]

    def library() -> tf.Tensor:
        distribution = tfd.Categorical(logits)
        return distribution.log_prob(action[:, 0]) + distribution.entropy()

    return (lambda: head.log_prob(logits, action) + head.entropy(logits)) if ours else library, [
        logits
    ]


def clipped_normal(ours: bool) -> Piece:
    mean, log_std, x = noise(6), noise(6), noise(6)

    def own() -> tf.Tensor:
        return likelihoods.clipped_normal_log_prob(x, mean, log_std, x <= -1, x >= 1)

    def library() -> tf.Tensor:
        normal = tfd.Normal(mean, tf.exp(log_std))
        tail = normal.log_cdf(tf.where(x >= 1, 2 * mean - x, x))
        return tf.where(tf.abs(x) >= 1, tail, normal.log_prob(x))

    return own if ours else library, [mean, log_std]


def squashed_normal(ours: bool) -> Piece:
    mean, log_std, x = noise(6), noise(6), noise(6)

    def library() -> tf.Tensor:
        normal, tanh = tfd.Normal(mean, tf.exp(log_std)), tfp.bijectors.Tanh()
        return tanh(normal).log_prob(tanh(normal.loc + normal.scale * x))

    return (lambda: likelihoods.squashed_normal(mean, log_std, x)[1]) if ours else library, [
        mean,
        log_std,
    ]


def logistic_bins(ours: bool) -> Piece:
    mean, log_scale, index = noise(6), noise(6), tf.random.uniform([ROWS, 6], 0, 256, tf.int32)

    def own() -> tf.Tensor:
        return bins.logistic_log_mass(index, mean, tf.exp(log_scale), 256)

    def library() -> tf.Tensor:
        logistic = tfd.Logistic(128 * mean + 127, 128 * tf.exp(log_scale))
        return tfd.QuantizedDistribution(logistic, 0.0, 255.0).log_prob(tf.cast(index, tf.float32))

    return own if ours else library, [mean, log_scale]


def cpu_seconds(piece: Piece, jit_compile: bool) -> tuple[float, float]:
    """Returns the time of the first call, and that of one step after it."""
    function, variables = piece
    updater = GradientUpdater(adam(1e-6), variables, 10.0)

    def update() -> tf.Tensor:
        return updater.run(lambda _: (tf.reduce_mean(tf.square(function())), []), STEPS)

    compiled, times = tf.function(update, jit_compile=jit_compile, autograph=False), []
    for _ in range(2):
        start = time.process_time()
        compiled().numpy()
        times.append(time.process_time() - start)
    return times[0] - times[1], times[1] / STEPS


def main() -> None:
    print(f"{'The library takes, against ours:':34}first call  each step")
    for make in (mlp, gru, attention, categorical, clipped_normal, squashed_normal, logistic_bins):
        jit_compile = make not in (attention, logistic_bins)  # The transformer runs without XLA.
        pairs = [[cpu_seconds(make(x), jit_compile) for x in (True, False)] for _ in range(REPEATS)]
        first, step = (statistics.median(b[i] / a[i] for a, b in pairs) for i in range(2))
        print(f"{make.__name__:34}{first:9.2f}x{step:10.2f}x", flush=True)


if __name__ == "__main__":
    main()
