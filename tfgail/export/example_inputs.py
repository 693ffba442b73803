"""Valid inputs for an exported policy, on which its conversions are checked."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.policies.policy_saver import POLICY_SPECS_PBTXT
from tf_agents.specs import tensor_spec

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import rows
from tfgail.data.conform import conform_to_specs
from tfgail.export import signature_names as naming

Arrays = dict[str, np.ndarray]
_EPISODES, _STEPS = 4, 16
_MAX_NUMBERS = 250_000


def _sample_observations(demonstrations: Demonstrations, spec: Any) -> list[np.ndarray]:
    """Returns evenly spaced observations as one batch for each array."""
    episodes = Demonstrations(demonstrations.episodes[:_EPISODES])
    count = min(_STEPS, _MAX_NUMBERS // _EPISODES // specs.size(spec) + 1)
    observations = [
        tree.flatten(rows(episode.observations, int(step)))
        for episode in conform_to_specs(episodes, spec, None).episodes
        for step in np.linspace(0, len(episode) - 1, count)
    ]
    return [np.stack(column) for column in zip(*observations, strict=True)]


class ExampleInputs:
    """Draws demonstrated observations, or else random ones within bounds.

    Args:
        folder: The SavedModel's folder.
        signatures: Its loaded signatures.
        demonstrations: Episodes with the observations that the policy takes, or None.
    """

    def __init__(
        self, folder: Path, signatures: Any, demonstrations: Demonstrations | None = None
    ) -> None:
        self._random = np.random.default_rng(0)
        self._initial_state = signatures.get("initial_state")
        reserved = naming.memory_inputs(self.initial_state(1))
        spec = tensor_spec.from_pbtxt_file(str(folder / POLICY_SPECS_PBTXT))["collect_data_spec"]
        names = naming.input_names(spec.observation, "observation", reserved)
        self._specs = dict(zip(names, tf.nest.flatten(spec.observation), strict=True))
        self._demonstrated: Arrays = {}
        if demonstrations is not None:
            sampled = _sample_observations(demonstrations, spec.observation)
            self._demonstrated = {
                name: x.astype(leaf.dtype.as_numpy_dtype)
                for (name, leaf), x in zip(self._specs.items(), sampled, strict=True)
            }

    def initial_state(self, batch_size: int) -> Arrays:
        """Returns the empty memory, which has no arrays if the policy has no memory."""
        if self._initial_state is None:
            return {}
        state = self._initial_state(batch_size=tf.constant(batch_size))
        return {name: value.numpy() for name, value in state.items()}

    def draw(self, batch_size: int) -> Arrays:
        """Returns every input but the state. With memory, a fifth of the rows start an episode."""
        if self._demonstrated:
            picked = self._random.integers(
                min(map(len, self._demonstrated.values())), size=batch_size
            )
            inputs = {name: values[picked] for name, values in self._demonstrated.items()}
        else:
            inputs = {name: self._in_bounds(x, batch_size) for name, x in self._specs.items()}
        if self._initial_state is not None:
            inputs["is_first"] = self._random.random(batch_size) < 0.2
        return inputs

    def _in_bounds(self, spec: Any, batch_size: int) -> np.ndarray:
        """Draws uniformly between finite bounds, and otherwise at one of many scales."""
        (low, high), shape, dtype = specs.bounds(spec), (batch_size, *spec.shape), spec.dtype
        is_bounded = np.isfinite(high - low)
        start, width = np.where(is_bounded, low, 0), np.where(is_bounded, high - low, 0)
        uniform = self._random.random(shape)
        if dtype.is_floating:
            unbounded = self._random.normal(size=shape) * 10 ** self._random.uniform(-2, 1)
            values = np.where(is_bounded, start + width * uniform, unbounded)
        else:
            count = {tf.uint8: 256, tf.bool: 2}.get(dtype, 4)
            values = start + np.floor(np.where(is_bounded, width + 1, count) * uniform)
        return values.clip(low, high).astype(dtype.as_numpy_dtype)
