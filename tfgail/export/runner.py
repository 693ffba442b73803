"""Runs a policy that `tfgail export --format onnx` wrote. It needs NumPy and onnxruntime alone.

runner = Runner("policy.onnx")
runner.reset()
while not done:
    send(runner.act(read_sensors()))
"""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

# The entry of the ONNX model's metadata that holds its description.
DESCRIPTION_KEY = "tfgail"


class Interface:
    """Turns one observation into a model's inputs, and its outputs into one action.

    Args:
        description: The model's description, as in tfgail.json.
    """

    def __init__(self, description: Mapping[str, Any]) -> None:
        self._specs = description["inputs"]
        self._observation_keys = description["observation_keys"]
        self.action_keys = description["action_keys"]
        self._state_keys = description["state_keys"]
        self._alarm = description.get("alarm")

    def inputs(self, observation: Any) -> dict[str, np.ndarray]:
        """Returns a batch of one for each array, or raises a `ValueError` that says why not."""
        return {
            name: _checked(_part(observation, keys), self._specs[name], keys)[None]
            for name, keys in self._observation_keys.items()
        }

    def action(self, arrays: Mapping[str, np.ndarray]) -> Any:
        """Returns the arrays, given by their outputs' names, in the action's structure."""
        return _nested([(keys, arrays[name]) for name, keys in self.action_keys.items()])

    def empty_state(self) -> dict[str, np.ndarray]:
        specs = {name: self._specs[name] for name in self._state_keys}
        return {name: np.zeros([1, *x["shape"][1:]], x["dtype"]) for name, x in specs.items()}

    def queue_part(self, state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the arrays of a state that hold its plans, and not what it has seen."""
        return {name: x for name, x in state.items() if self._state_keys[name][:1] == ["queue"]}

    def planning(self, state: Mapping[str, np.ndarray], plans: bool) -> dict[str, np.ndarray]:
        """Returns the state, set so that the next step makes a plan or else does not."""
        (name,) = (x for x, keys in self._state_keys.items() if keys == ["queue", "steps_left"])
        return {**state, name: np.full_like(state[name], not plans)}

    def novelty(self, outputs: Mapping[str, np.ndarray], name: str = "novelty") -> float | None:
        """Returns that output, or None if the export has no alarm."""
        return float(outputs[name][0]) if self._alarm else None

    def after_watching(
        self, before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray], steps: int = 1
    ) -> dict[str, np.ndarray]:
        """Returns the state after a call that stood for `steps` steps, and whose action is unused.

        The alarm's counters advance by all those steps, and it does not judge that action.
        """
        if not self._alarm:
            return dict(after)
        name, counters = self._alarm["state"], self._alarm["counters"]
        memory = after[name].copy()
        for counter, factor in (("distance", steps), ("steps", steps), ("disagreement", 0)):
            old, new = (x[name][0, counters.index(counter)] for x in (before, after))
            memory[0, counters.index(counter)] = max(old + factor * (new - old), 0)
        return {**after, name: memory}


class Runner:
    """Acts with an ONNX policy in a control loop, and keeps its memory and its plans.

    Args:
        path: The .onnx file.
        rate: The steps in a second that `wait` holds. By default it is the recordings' rate.
        max_change: The most that each continuous number of the action may change in one step: a
            number, an array, or for a dict action a dict of those for some of its keys.
        planning_steps: For a policy that predicts chunks, the number of steps that a plan may take
            to compute. Unless it is 0, each plan is made in the background while the last one
            plays, and is faded in that many steps after its observation.

    Attributes:
        description: The names, shapes and units of the policy's inputs and actions.
        novelty: How unfamiliar the last observation was, where over 1 is an alarm. It is None
            before the first step, and if the export has no alarm.
        late_steps: The number of times since `reset` that `wait` found its step already over.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        rate: float | None = None,
        max_change: Any = None,
        planning_steps: int = 0,
    ) -> None:
        self._model = _Model(path)
        self.description = self._model.description
        self._interface = self._model.interface
        self._rate = self.description.get("rate") if rate is None else rate
        if self._rate is not None and not 0 < self._rate < math.inf:
            raise ValueError(f"rate must be a number above 0, not {rate!r}.")
        self._numbers = Numbers(self.description)
        self._limits = self._numbers.limits(max_change)
        self._planner = None
        if planning_steps:
            self._planner = _BackgroundPlanner(self._model, self._numbers, planning_steps)
        self.reset()

    def reset(self, action: Any = None) -> None:
        """Starts an episode. `max_change` limits its first step if the last `action` is given."""
        self._previous = None if action is None else self._numbers.arrays(action)
        self._state, self._is_first = self._interface.empty_state(), True
        self._deadline: float | None = None
        self.novelty: float | None = None
        self.late_steps = 0
        if self._planner:
            self._planner.reset()

    def act(self, observation: Any) -> Any:
        """Returns the action for one unbatched observation: an array, or a dict or tuple of them.

        Raises:
            ValueError: An array is missing, has another shape, or holds NaN or infinity. The step
                then has no effect on the policy's memory.
        """
        inputs = {**self._interface.inputs(observation), "is_first": np.array([self._is_first])}
        if self._planner:
            action, self._state, self.novelty = self._planner.step(inputs, self._state)
        else:
            action, self._state, self.novelty = self._model.step(inputs, self._state)
        if self._previous is not None:
            action = {**action, **self._numbers.limited(self._previous, action, self._limits)}
        self._previous, self._is_first = action, False
        if self._deadline is None:
            self._deadline = time.monotonic()
        return self._interface.action({name: x.copy() for name, x in action.items()})

    def wait(self) -> None:
        """Sleeps until the next step is due. Call it after each action has been sent."""
        if self._rate is None:
            raise ValueError(
                "The recordings gave no control rate. Give one: Runner(path, rate=HZ)."
            )
        now = time.monotonic()
        self._deadline = (now if self._deadline is None else self._deadline) + 1 / self._rate
        if self._deadline < now:  # Catching up would play the next actions too fast.
            self._deadline, self.late_steps = now, self.late_steps + 1
        time.sleep(self._deadline - now)


class _Model:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        # Idle threads would otherwise spin between steps, on the cores that the robot needs.
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with open(path, "rb") as file:
            self._session = onnxruntime.InferenceSession(
                file.read(), options, providers=["CPUExecutionProvider"]
            )
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.description = json.loads(metadata.get(DESCRIPTION_KEY, "{}"))
        if self.description.get("signature") != "serving_default":
            raise ValueError(
                f"{path} is not a policy that this file can run. Write it again with "
                "'tfgail export RUN --format onnx', and no --signature."
            )
        self.interface = Interface(self.description)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def step(
        self, inputs: dict[str, np.ndarray], state: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], float | None]:
        """Returns the action's arrays, the next state and the novelty."""
        given, renamed = {**inputs, **state}, self.description["renamed_outputs"]
        results = self._session.run(None, {name: given[name] for name in self._inputs})
        outputs = {name: results[index] for index, name in enumerate(self._outputs)}
        action = {name: outputs.pop(name)[0, ...] for name in self.interface.action_keys}
        novelty = self.interface.novelty(outputs, renamed.get("novelty", "novelty"))
        state = {name: outputs[renamed[name]] for name in state}
        return action, state, novelty


class Numbers:
    """Arithmetic on the continuous arrays of an action, in which an angle goes the short way.

    Args:
        description: The model's description.
        field: "action", or "observation" to do the same with those.
    """

    def __init__(self, description: Mapping[str, Any], field: str = "action") -> None:
        self._keys = description[f"{field}_keys"]
        specs = description["outputs" if field == "action" else "inputs"]
        self._specs = {name: specs[name] for name in self._keys}
        self._continuous = [name for name, x in self._specs.items() if "float" in x["dtype"]]
        names = {"/".join(map(str, keys)): name for name, keys in self._keys.items()}
        self._angles = [
            (names[x["path"]], x["element"], x["period"], x["start"])
            for x in description.get(f"{field}_angles", ())
        ]

    def arrays(self, action: Any) -> dict[str, np.ndarray]:
        return {
            name: _checked(_part(action, keys, "action"), self._specs[name], keys, "action")
            for name, keys in self._keys.items()
        }

    def limits(self, max_change: Any) -> dict[str, np.ndarray]:
        """Returns the limit of each number of the arrays that have one."""
        if max_change is None:
            return {}
        names = {"/".join(map(str, self._keys[name])): name for name in self._continuous}
        given = max_change if isinstance(max_change, Mapping) else dict.fromkeys(names, max_change)
        if not names or not given.keys() <= names.keys():
            raise ValueError(f"max_change applies to continuous actions, which are {list(names)}.")
        limits = {}
        for key, value in given.items():
            limit, shape = np.asarray(value, float), tuple(self._specs[names[key]]["shape"][1:])
            if limit.shape not in ((), shape) or not (limit > 0).all():
                raise ValueError(
                    f"max_change must be above 0, alone or of shape {shape}: {value!r}"
                )
            limits[names[key]] = limit
        return limits

    def limited(
        self, old: Mapping[str, Any], new: Mapping[str, Any], limits: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        changes = self._changes(old, new)
        return self._moved(old, {name: changes[name].clip(-x, x) for name, x in limits.items()})

    def between(
        self, old: Mapping[str, Any], new: Mapping[str, Any], fraction: float
    ) -> dict[str, np.ndarray]:
        """Returns a point on the way from one action to another, with the latter's choices."""
        changes = {name: fraction * x for name, x in self._changes(old, new).items()}
        return {**new, **self._moved(old, changes)}

    def _changes(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, np.ndarray]:
        changes = {name: np.array(new[name] - old[name], float) for name in self._continuous}
        for name, index, period, _ in self._angles:
            changes[name].flat[index] = _wrapped(changes[name].flat[index], period, -period / 2)
        return changes

    def _moved(self, old: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        moved = {name: np.array(old[name] + x, old[name].dtype) for name, x in changes.items()}
        for name, index, period, start in self._angles:
            if name in moved:
                moved[name].flat[index] = _wrapped(moved[name].flat[index], period, start)
        return moved


class _BackgroundPlanner:
    """Plays plans that another thread makes, each a fixed number of steps after its observation.

    The model still sees every observation, for its memory, but on those steps it makes no plan.
    """

    def __init__(self, model: _Model, numbers: Numbers, steps: int) -> None:
        queue = model.description.get("queue")
        if not queue:
            raise ValueError("planning_steps needs a policy that predicts chunks of actions.")
        played = math.floor(queue["chunk_size"] / queue["speed"] + 1e-6) - queue["delay"]
        self._length = min(played, queue["chunk_size"])
        most = (self._length - 1) // 2
        if not isinstance(steps, int) or not 0 < steps <= most:
            raise ValueError(
                f"planning_steps must be a whole number from 0 to {most}, since a plan of "
                f"{self._length} steps has to last until the next is ready."
            )
        self._model, self._numbers, self._steps = model, numbers, steps
        # A plan has to overlap with the next one, if possible for as long as that takes to make.
        self._interval = max(steps, min(queue["chunk_steps"], self._length - 2 * steps))
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future | None = None

    def reset(self) -> None:
        if self._pending:
            self._pending.cancel()
        self._pending, self._time, self._due = None, 0, 0
        self._actions: list[dict[str, np.ndarray]] = []
        self._queue_state: dict[str, np.ndarray] = {}

    def step(
        self, inputs: dict[str, np.ndarray], state: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], float | None]:
        if self._time == 0:  # Nothing is playing yet, so the first plan is waited for.
            self._actions, self._queue_state = self._plan(inputs, state)
        if self._pending and self._time == self._due:
            plan, self._queue_state = self._pending.result()
            self._fade_in(plan[self._steps :])
        if self._time and self._time % self._interval == 0:
            self._pending = self._thread.submit(self._plan, inputs, {**state, **self._queue_state})
            self._due = self._time + self._steps
        interface = self._model.interface
        _, after, novelty = self._model.step(inputs, interface.planning(state, False))
        self._time += 1
        return self._actions.pop(0), interface.after_watching(state, after), novelty

    def _plan(self, inputs: dict[str, np.ndarray], state: dict[str, np.ndarray]) -> Any:
        """Returns a new plan's actions, and the model's queue when the next plan starts."""
        interface, actions, queue, after = self._model.interface, [], {}, state
        for index in range(self._length):
            action, after, _ = self._model.step(inputs, interface.planning(after, index == 0))
            actions.append(action)
            inputs = {**inputs, "is_first": np.array([False])}
            if index + 1 == self._interval:
                queue = interface.queue_part(after)
        return actions, queue

    def _fade_in(self, plan: list[dict[str, np.ndarray]]) -> None:
        # The fade is short, since the old plan comes from an observation that is long past.
        count = min(len(self._actions), math.ceil(self._steps / 2))
        for index in range(count):
            fraction = (index + 1) / (count + 1)
            plan[index] = self._numbers.between(self._actions[index], plan[index], fraction)
        self._actions = plan


def _part(value: Any, keys: list[Any], what: str = "observation") -> Any:
    for depth, key in enumerate(keys):
        is_container = isinstance(value, (Mapping, list, tuple))
        try:
            value = (value if is_container else {})[key]
        except (LookupError, TypeError):
            found = f"the keys {list(value)}" if isinstance(value, Mapping) else "no such part"
            raise ValueError(
                f"The {_label(what, keys[:depth])} needs {key!r}, and has {found}."
            ) from None
    return value


def _checked(
    value: Any, spec: Mapping[str, Any], keys: list[Any], what: str = "observation"
) -> np.ndarray:
    """Returns a copy with the spec's dtype, since the caller may reuse its buffer."""
    label, shape, is_text = _label(what, keys), tuple(spec["shape"][1:]), spec["dtype"] == "string"
    array = np.asarray(value)
    if array.dtype.kind not in ("SU" if is_text else "biuf"):
        wanted = "text" if is_text else f"numbers of shape {shape}"
        raise ValueError(
            f"The {label} must be {wanted}, not {type(value).__name__} ({array.dtype})."
        )
    if array.shape != shape:
        raise ValueError(f"The {label} must have the shape {shape}, not {array.shape}.")
    if is_text:
        return array.astype(object)
    with np.errstate(all="ignore"):
        converted = array.astype(spec["dtype"])
        is_finite = array.dtype.kind != "f" or np.isfinite(array.astype(np.float32)).all()
    if not is_finite:
        raise ValueError(f"The {label} holds NaN or infinity.")
    if (
        converted.dtype.kind != "f"
        and converted.dtype != array.dtype
        and (converted != array).any()
    ):
        raise ValueError(
            f"The {label} must hold values of type {spec['dtype']}, and has others, between "
            f"{array.min():g} and {array.max():g}."
        )
    return converted


def _label(what: str, keys: list[Any]) -> str:
    return what + "".join(f"[{key!r}]" for key in keys)


def _nested(parts: list[tuple[list[Any], Any]]) -> Any:
    """Builds the dicts and tuples in which each value lies under its keys."""
    if not parts[0][0]:
        return parts[0][1]
    groups: dict[Any, list[tuple[list[Any], Any]]] = {}
    for keys, value in parts:
        groups.setdefault(keys[0], []).append((keys[1:], value))
    built = {key: _nested(group) for key, group in groups.items()}
    return tuple(built.values()) if list(built) == list(range(len(built))) else built


def _wrapped(angle: float, period: float, start: float) -> float:
    return (angle - start) % period + start
