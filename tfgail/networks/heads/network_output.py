"""Reads the output of a user's actor or Q network as the input of our heads.

Masks, clipping and the export then work as they do with the built-in networks.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions.utils import SquashToSpecNormal

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.networks.heads.base import Head
from tfgail.networks.heads.categorical import CategoricalHead
from tfgail.networks.heads.nested import joined, leaf_heads
from tfgail.networks.heads.normal import NormalHead
from tfgail.networks.heads.squashed import SquashedNormalHead

tfd = tfp.distributions
_NORMALS = (tfd.Normal, tfd.MultivariateNormalDiag)


def head_of_network(
    name: str, example: Any, spec: Any, default: Head
) -> tuple[Head, Callable[..., tf.Tensor]]:
    """Returns the head that suits a network, and the projection from its output to that head's.

    Args:
        name: The setting that the network came from, for messages.
        example: The network's output for two rows. For each array of the action it is a
            categorical, Bernoulli, normal or squashed normal distribution, or a tensor: logits or
            values for a discrete array, and the action itself for a continuous one.
        spec: The action's spec.
        default: The action's head, whose parts serve the arrays that are given as tensors.
    """
    leaves, outputs = tf.nest.flatten(spec), tf.nest.flatten(example)
    if len(leaves) != len(outputs):
        raise UserError(f"{name} gives {len(outputs)} outputs, but the action has {len(leaves)}.")
    usual = leaf_heads(default)
    parts = zip(map(_unwrapped, outputs), leaves, usual, strict=True)
    heads = [head if tf.is_tensor(x) else _head(name, x, leaf) for x, leaf, head in parts]
    for head, output, leaf in zip(heads, outputs, leaves, strict=True):
        found = sum(x.shape.num_elements() for x in _parameters(_unwrapped(output))) // 2
        if found != head.size:
            raise UserError(
                f"{name} gives {found} numbers, but the action {leaf} needs {head.size}."
            )

    def project(output: Any, training: bool = False) -> tf.Tensor:
        pairs = zip(tf.nest.flatten(output), heads, strict=True)
        return tf.concat([_columns(_unwrapped(x), head) for x, head in pairs], -1)

    return default if heads == usual else joined(spec, heads), project


def _unwrapped(output: Any) -> Any:
    while isinstance(output, tfd.Independent):
        output = output.distribution
    return output.loc if isinstance(output, tfd.Deterministic) else output


def _head(name: str, output: Any, spec: Any) -> Head:
    if not specs.is_continuous(spec) and isinstance(output, tfd.Categorical | tfd.Bernoulli):
        return CategoricalHead(spec)
    if specs.is_continuous(spec) and isinstance(output, SquashToSpecNormal):
        return SquashedNormalHead(spec)
    if specs.is_continuous(spec) and isinstance(output, _NORMALS):
        return NormalHead(spec, None)
    raise UserError(
        f"{name} gives a {type(output).__name__} for the action {spec}. tfgail's agents take "
        "categorical, Bernoulli, normal and tanh-squashed normal distributions, or tensors. For "
        "another distribution, wrap one of TF-Agents' own agents in GAILAgent."
    )


def _parameters(output: Any) -> list[tf.Tensor]:
    if isinstance(output, tfd.Bernoulli):
        logits = output.logits_parameter()
        return [tf.stack([tf.zeros_like(logits), logits], -1)]
    if isinstance(output, tfd.Categorical):
        return [output.logits_parameter()]
    if isinstance(output, SquashToSpecNormal):
        return _parameters(output.input_distribution)
    if isinstance(output, _NORMALS):
        scale = output.scale if isinstance(output, tfd.Normal) else output.scale.diag
        return [output.loc, scale + tf.zeros_like(output.loc)]
    return [output]


def _columns(output: Any, head: Head) -> tf.Tensor:
    parameters, codec = _parameters(output), head.codec
    width = head.size // len(parameters)
    first, *scales = (tf.cast(tf.reshape(x, [-1, width]), tf.float32) for x in parameters)
    if isinstance(head, NormalHead):
        first, scales = codec.to_units(first), [scale / codec.radius for scale in scales]
    return tf.concat([first, *map(tf.math.log, scales)], -1)
