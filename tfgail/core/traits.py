"""What an agent declares to the training loop."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError

_DATA = ("on_policy", "replay", "offline", None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """What the training loop needs to know of an agent, which declares it as `agent.traits`.

    Args:
        data: What `train` learns from: "on_policy" rollouts, a "replay", or "offline"
            demonstrations. None leaves that to the feed.
        learns_from_reward: Whether it needs the rewards in its experience. None is unknown.
        discount_factor: The gamma of its returns, which a wrapping `GAILAgent` shares.
        lookahead: How many of the frames of a training window come after the last one it reads.
        frames_read: For each array of the observation, the frames of a window that it reads. A
            feed of demonstrations then leaves the others out. None means all.
        batch_size: The size of an offline batch, unless the feed has one set.
        default_steps: The length of an offline run, unless the run or the feed has one set.
        usual_steps: The length that suits the data, where `default_steps` follows a setting.
        validation_metrics: Maps the `LossInfo` of `loss` on held-out data to named scalars.
        validation_score: The name of the one by which the exported policy is picked, or "loss".
        counters: Variables whose final values go into summary.json, by name.
        exports: Functions that each write a SavedModel, by its folder's name in the run folder.
        generator: The agent that it wraps, whose policies it shares, or None.
        observation_fn: Maps observations to the part of them that it imitates, or is None.
        actor: Returns the policy's `Actor`, which `--init_from` and a BC start train. It is None
            if the agent has no such network.
        on_warm_start: Is called once `--init_from` has set the policy's weights, before
            `initialize`.
        on_clone: If it fine-tunes a frozen clone, is called with that clone's episodes before
            `initialize`. The untrained policy then stays a candidate for export.
        holds_last_state: Whether the state in which an episode ends counts as lasting for ever.
        cameras: By the index of an observation's array, the `Camera` that shrinks its frames as the
            networks do. `train` and `loss` also take frames that they have shrunk.
        set_total_steps: Changes the number of steps over which the learning rate falls, as a
            budget of time requires.
        sized: The values that it took from the data, by the names of its arguments. A run stores
            them, and passes them when it is resumed or loaded.
        initial_variables: By the name of an argument, the agent's own variables whose first value
            it gives. A resumed run that changes the argument sets them anew.
    """

    data: str | None = None
    learns_from_reward: bool | None = None
    discount_factor: float = 0.99
    lookahead: int = 0
    frames_read: Sequence[range] | None = None
    batch_size: int | None = None
    default_steps: int = 20_000
    usual_steps: int | None = None
    validation_metrics: Callable[[Any], Mapping[str, Any]] = lambda loss_info: {}
    validation_score: str = "loss"
    counters: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    exports: Mapping[str, Callable[[Path], None]] = dataclasses.field(default_factory=dict)
    generator: Any = None
    observation_fn: Callable[[Any], Any] | None = None
    actor: Callable[[], Any] | None = None
    on_warm_start: Callable[[], Any] = lambda: None
    on_clone: Callable[[Any], Any] | None = None
    holds_last_state: bool = False
    cameras: Mapping[int, Any] = dataclasses.field(default_factory=dict)
    set_total_steps: Callable[[int], Any] = lambda steps: None
    sized: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    initial_variables: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.data not in _DATA:
            raise UserError(f"data must be one of {list(_DATA)}, not {self.data!r}.")
