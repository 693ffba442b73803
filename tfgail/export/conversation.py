"""Answers one client's observations with chunks of actions, and keeps that client's state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.export.fast_call import Arrays, FastCall
from tfgail.export.runner import Interface, Numbers
from tfgail.export.runner_file import keys_of
from tfgail.export.served import ServedPolicy
from tfgail.export.signatures import describe_signature

# The alarm's running mean spans about this many steps, so one frame can stand for no more.
_MAX_UNSEEN_STEPS = 64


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
        self._policy = policy  # The signatures do not keep their variables alive.
        serve = policy.signatures["serving_default"]
        described = policy.description | describe_signature(serve) | keys_of(policy)
        self.interface, self.text_encoder = Interface(described), text_encoder
        self.numbers = Numbers(described, "observation")
        self.queue = described.get("queue")
        self.description: dict[str, Any] = {
            key: x for key, x in described.items() if key not in ("variables", "other_signatures")
        } | {"action_horizon": _action_horizon(self.queue)}
        specs = serve.structured_input_signature[1]
        observed = [specs[name] for name in described["observation_keys"]]
        # XLA has no text, and its convolutions are slow on a CPU.
        is_small = all(x.dtype != tf.string and x.shape.rank < 3 for x in observed)
        self._functions = {
            name: FastCall(policy.signatures[name], compiles=is_small and bool(self.queue))
            for name in ("serving_default", *["predict_chunk"] * bool(self.queue))
        }

    def run(self, signature: str, inputs: Arrays) -> Arrays:
        return self._functions[signature](inputs)


def _action_horizon(queue: Mapping[str, Any] | None) -> int:
    """A client does not blend plans, and without that the short turns of a blend make it dither."""
    if not queue:
        return 1
    return max(queue["chunk_steps"], queue["chunk_size"] // 2 if queue["blend"] else 1)


class _Horizon:
    """Estimates how many actions of each chunk a client plays, which openpi's client does not say.

    A new plan starts near the point that the last one had reached.

    Attributes:
        steps: The shift at which successive plans have agreed best, or until then the default.
    """

    def __init__(self, default: int) -> None:
        self.steps = default
        self._plan: np.ndarray | None = None
        self._distances: Any = 0.0

    def add(self, chunk: Arrays, *, continues: bool) -> None:
        numbers = [x.reshape(len(x), -1) for x in chunk.values() if x.dtype.kind == "f"]
        last, self._plan = self._plan, np.hstack(numbers) if numbers else None
        if not continues or last is None or self._plan is None:
            return
        reached = np.vstack([last[1:], 2 * last[-1] - last[-2]])
        self._distances += np.abs(reached - self._plan[0])
        scores = (self._distances / (self._distances.mean(0) + 1e-30)).sum(1)
        if scores.min() < scores[self.steps - 1]:
            self.steps = int(scores.argmin()) + 1


class Conversation:
    """One client's episodes."""

    def __init__(self, source: ChunkSource) -> None:
        self._source, self._interface = source, source.interface
        self._state = self._interface.empty_state()
        self._last: Arrays | None = None
        self._horizon = _Horizon(source.description["action_horizon"])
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
        if source.queue:
            self._horizon.add(chunk, continues=last is not None)
            reply["steps_played"] = steps
        return reply | {"novelty": self._interface.novelty(outputs)}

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
        steps = options.get("steps_played", self._horizon.steps)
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
        after = {name: outputs[name] for name in state} | self._interface.queue_part(state)
        return self._interface.after_watching(state, after, min(steps, _MAX_UNSEEN_STEPS) - 1)
