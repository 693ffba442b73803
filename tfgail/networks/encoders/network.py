"""A user's TF-Agents `Network` as an encoder."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.specs import BoundedTensorSpec

from tfgail.core import specs
from tfgail.core.ends import MID
from tfgail.core.errors import UserError, notice
from tfgail.core.factories import parameters_of
from tfgail.networks.encoders.base import Encoder
from tfgail.networks.layers import static_shape
from tfgail.networks.preprocessor import Features, zeros_of

_COMBINER = "preprocessing_combiner"


def network_maker(name: str, given: Any, input_spec: Any, action_spec: Any) -> Callable[[], Any]:
    """Returns a function that gives another `Network` at each call.

    Args:
        name: The setting that `given` came from, for messages.
        given: A `Network`, which is returned first and copied later, or a class or function. That
            gets the specs under TF-Agents' argument names, or else as its first two arguments.
        input_spec: The spec of the network's input.
        action_spec: The spec of the action.
    """
    unused = [given] if isinstance(given, Network) else []
    action_spec = tf.nest.map_structure(_single_precision, action_spec)
    offered = {"input_tensor_spec": input_spec, "observation_spec": input_spec}
    offered |= {"output_tensor_spec": action_spec, "action_spec": action_spec}

    def make() -> Network:
        if isinstance(given, Network):
            return unused.pop() if unused else given.copy()
        network = given
        if callable(given) and not isinstance(given, tf.Module):
            parameters = parameters_of(given)
            arguments = {key: spec for key, spec in offered.items() if key in parameters}
            required = [key for key, x in parameters.items() if _is_required(x)]
            arguments = arguments or dict(zip(required, (input_spec, action_spec), strict=False))
            network = _call(name, given, arguments)
        if not isinstance(network, Network):
            raise UserError(
                f"{name} must be a TF-Agents Network, or a class or function that makes one from "
                f"the specs, not {network!r}."
            )
        return network

    return make


def _single_precision(spec: Any) -> Any:
    """TF-Agents' projection networks give only float32. The head casts the action back."""
    if spec.dtype != tf.float64:
        return spec
    return BoundedTensorSpec(spec.shape, tf.float32, *specs.bounds(spec), spec.name)


def _call(name: str, factory: Any, arguments: dict[str, Any]) -> Any:
    """Calls `factory`, and gives TF-Agents' networks the combiner that several inputs need."""
    try:
        try:
            return factory(**arguments)
        except ValueError as error:
            if _COMBINER not in str(error) or _COMBINER not in parameters_of(factory):
                raise
        notice(f"{name} has no {_COMBINER}, so its inputs are flattened and concatenated.")
        return factory(**arguments, preprocessing_combiner=tf.keras.layers.Lambda(_concatenated))
    # The user's code may raise anything.
    except Exception as error:
        cause = " ".join(str(error).split("In call to configurable")[0].split())
        raise UserError(f"Cannot make {name}: {type(error).__name__}: {cause}") from error


def _concatenated(inputs: Any) -> tf.Tensor:
    columns = [tf.reshape(x, [-1, x.shape[1:].num_elements()]) for x in tf.nest.flatten(inputs)]
    return tf.concat([tf.cast(x, tf.float32) for x in columns], -1)


def _is_required(parameter: inspect.Parameter) -> bool:
    is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return is_named and parameter.default is parameter.empty


class NetworkEncoder(Encoder):
    """Calls `network` on `Features.observation`, and returns its output, whatever that is.

    The observations are not standardised, since such a network has its own preprocessing.
    """

    def __init__(self, spec: Features, network: Network, name: str) -> None:
        super().__init__(spec)
        self.network, self.jit_compile = network, False
        try:
            if network.input_tensor_spec is None:
                network.create_variables(spec.observation)
            self.state_spec = tuple(tf.nest.flatten(network.state_spec))
            features = Features((), (), zeros_of(spec.observation, 2))
            output, _ = self.unroll(features, tf.fill([2, 1], MID), None)
        # The user's code may raise anything.
        except Exception as error:
            cause = " ".join(str(error).split("Call arguments received")[0].split())[:600]
            raise UserError(
                f"{name} cannot be called on inputs of the spec {spec.observation}: {cause}"
            ) from error
        self.example_output = lambda: output

    def stored_parts(self) -> dict[str, Any]:
        return {"network": self.network}

    def regularization_losses(self) -> list[tf.Tensor]:
        return self.network.losses

    def __call__(self, features: Features, training: bool = False) -> Any:
        return self.unroll(features, None, None, training)[0]

    def unroll(
        self, features: Features, step_type: Any, state: Any, training: bool = False
    ) -> tuple[Any, Any]:
        inputs = _as_spec(features.observation, self.network.input_tensor_spec)
        if not self.state_spec:
            step_type = tf.fill(tf.shape(tf.nest.flatten(inputs)[0])[:1], MID)
            called = self.network(inputs, step_type=step_type, network_state=(), training=training)
            return called[0], state
        outer_shape = static_shape(step_type)
        state = zeros_of(self.state_spec, outer_shape[0]) if state is None else state
        if step_type.shape[1] == 1:
            step_type = step_type[:, 0]
        else:
            inputs = tf.nest.map_structure(
                lambda x: tf.reshape(x, [*outer_shape, *x.shape[1:]]), inputs
            )
        packed = tf.nest.pack_sequence_as(self.network.state_spec, tf.nest.flatten(state))
        output, packed = self.network(
            inputs, step_type=step_type, network_state=packed, training=training
        )
        return output, tf.nest.pack_sequence_as(self.state_spec, tf.nest.flatten(packed))


def _as_spec(inputs: Any, spec: Any) -> Any:
    """Gives inputs the structure and dtypes of a network's own spec, which may omit dict keys."""
    if spec is None:
        return inputs
    if isinstance(spec, Mapping) and isinstance(inputs, Mapping):
        inputs = {key: inputs[key] for key in spec}
    pairs = zip(tf.nest.flatten(inputs), tf.nest.flatten(spec), strict=True)
    return tf.nest.pack_sequence_as(spec, [tf.cast(x, leaf.dtype) for x, leaf in pairs])
