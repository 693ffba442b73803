"""Answers one client's observations with chunks of actions, and keeps that client's state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.policies.runner import Interface, Numbers
from tfgail.policies.runner_file import keys_of
from tfgail.policies.served import ServedPolicy
from tfgail.policies.signatures import describe_signature

Arrays = dict[str, np.ndarray]


class ChunkSource:
    """A policy as all its clients share it. It holds none of their state.

    Args:
        policy: The loaded export.
        text_encoder: The function that embeds an instruction, if the policy takes embeddings.

    Attributes:
        description: What a client is told when it connects.
    """

    def __init__(
        self, policy: ServedPolicy, text_encoder: Callable[[str], np.ndarray] | None = None
    ) -> None:
        serve = policy.signatures["serving_default"]
        described = policy.description | describe_signature(serve) | keys_of(policy)
        self.interface, self.text_encoder = Interface(described), text_encoder
        self.numbers = Numbers(described, "observation")
        self.queue = described.get("queue")
        self.description = {
            key: x for key, x in described.items() if key not in ("variables", "other_signatures")
        } | {"action_horizon": self.queue["chunk_steps"] if self.queue else 1}
        self._policy = policy
        self._specs = serve.structured_input_signature[1]

    def run(self, signature: str, inputs: Arrays) -> Arrays:
        given = {name: tf.constant(inputs[name], x.dtype) for name, x in self._specs.items()}
        return {name: x.numpy() for name, x in self._policy.signatures[signature](**given).items()}

    def warm_up(self) -> None:
        """Takes the first steps, which are slow, before any client waits for them."""
        zeros = {
            name: np.full([1, *x.shape[1:]], "", object)
            if x.dtype == tf.string
            else np.zeros([1, *x.shape[1:]], x.dtype.as_numpy_dtype)
            for name, x in self._specs.items()
        }
        for signature in ("serving_default", *["predict_chunk"] * bool(self.queue)):
            self.run(signature, zeros)


class Conversation:
    """One client's episodes."""

    def __init__(self, source: ChunkSource) -> None:
        self._source, self._interface = source, source.interface
        self._state = self._interface.empty_state()
        self._last: Arrays | None = None
        self._keys = source.description["observation_keys"].values()

    def answer(self, request: Any) -> dict[str, Any]:
        """Returns the reply to a request. One that raises a `ValueError` changes nothing."""
        if not isinstance(request, Mapping):
            raise ValueError("A request must be a dict, such as {'observation': array}.")
        inputs = self._interface.inputs(self._observation(request))
        resets, steps = self._options(request)
        state, last = (self._interface.empty_state(), None) if resets else (self._state, self._last)
        source = self._source
        if source.queue and last is not None:
            state = self._after_unseen_steps(state, last, inputs, steps)
        given = inputs | state | {"is_first": np.array([last is None])}
        outputs = source.run("predict_chunk" if source.queue else "serving_default", given)
        self._state, self._last = {name: outputs[name] for name in state}, inputs
        # Without chunks, the batch of one serves as a chunk of one step.
        chunk = {name: outputs.pop(name) for name in self._interface.action_keys}
        chunk = {name: x[0] if source.queue else x for name, x in chunk.items()}
        reply = {"actions": self._interface.action(chunk)}
        return reply | ({"novelty": float(outputs["novelty"][0])} if "novelty" in outputs else {})

    def _observation(self, request: Mapping[str, Any]) -> Any:
        if all(keys and isinstance(keys[0], str) for keys in self._keys):
            return self._with_embeddings(request)
        if "observation" not in request:
            raise ValueError(f"The request needs 'observation', and has the keys {list(request)}.")
        return request["observation"]

    def _with_embeddings(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        found, embed = dict(parts), self._source.text_encoder
        for name in (keys[0] for keys in self._keys if keys[0] not in parts):
            if embed and isinstance(text := parts.get(name.removesuffix("_embedding")), str):
                found[name] = embed(text)
        return found

    def _options(self, request: Mapping[str, Any]) -> tuple[bool, int]:
        taken = {keys[0] for keys in self._keys if keys}
        options = {key: x for key, x in request.items() if key not in taken}
        steps = options.get("steps_played", self._source.description["action_horizon"])
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise ValueError(f"steps_played must be a whole number above 0, not {steps!r}.")
        return bool(options.get("reset")), int(steps)

    def _after_unseen_steps(self, state: Arrays, last: Arrays, now: Arrays, steps: int) -> Arrays:
        """Shows the policy an estimate of the frame before this one.

        It reads motion from successive frames, and would take that of a whole chunk for one step's.
        """
        if steps == 1 or self._interface.queue_part(state).keys() == state.keys():
            return state
        before = self._source.numbers.between(last, now, 1 - 1 / steps)
        given = before | self._interface.planning(state, False) | {"is_first": np.array([False])}
        outputs = self._source.run("serving_default", given)
        return {name: outputs[name] for name in state} | self._interface.queue_part(state)
