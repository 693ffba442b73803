"""The settings of a run."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers, chosen
from tfgail.data.options import CHOOSING, ReadOptions
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.feeds.feed import Feed

UNMARKED_ENDS = ("terminated", "truncated")


@dataclasses.dataclass(kw_only=True)
class TrainConfig(ClusterConfig, ReadOptions):
    """The settings that gin knows as `tfgail.train`. docs/configuration.md describes each one."""

    agent: Callable[..., Any] | None = None
    generator: Callable[..., Any] | None = None
    clone: Callable[..., Any] | None = None
    feed: Callable[[], Feed] | None = None
    imitation: bool = True

    root_dir: str | None = None
    env: str | Callable[..., Any] | None = None
    default_env: str = "CartPole-v1"
    env_kwargs: Mapping[str, Any] | None = None
    env_wrappers: Sequence[Any] | None = None
    single_env: bool = False
    action_mask: str | None = None
    use_envpool: bool = True
    env_processes: int | None = None
    demos: Any = None
    first: int | None = None
    best: int | None = None
    random: int | None = None
    every: int = 1
    recorded_episodes: int = 2000
    text_encoder: str | None = None
    use_actions: bool = True
    unmarked_ends: str | None = None
    clip_actions: bool = False
    expert: str | Callable[[Any], Any] | None = None
    init_from: str | None = None
    fine_tune: bool | None = None
    steps: int | None = None
    minutes: float | None = None
    step_budget: int | None = None
    seed: int = 0

    evaluations: int = 10
    eval_episodes: int | None = None
    selection_fraction: float | None = None
    final_episodes: int = 50
    held_out_fraction: float = 0.1
    patience: int | None = None
    settle_steps: int | None = None
    export_latest: bool = False
    contest: bool = True
    allow_changes: bool = False
    animation: bool = True
    callbacks: Sequence[Callable[[int, dict[str, float]], Any]] = ()

    def choosing(self) -> dict[str, Any]:
        """Returns the settings that select episodes and steps, as keyword arguments."""
        return {name: getattr(self, name) for name in CHOOSING}

    def __post_init__(self) -> None:
        if not callable(self.agent) or not callable(self.feed):
            raise UserError(
                "No agent and feed are set. Give a preset such as gail_ppo.gin as the first "
                "--gin_file; an overlay such as from_scratch.gin comes after it."
            )
        for name, example in (("generator", "PPOAgent"), ("clone", "FlowAgent")):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise UserError(
                    f"{name} must be a class, such as @tfgail.{example}, not {value!r}."
                )
        for name in ("root_dir", "default_env", "action_mask", "init_from", "text_encoder"):
            value = getattr(self, name)
            if value is not None and not (value and isinstance(value, str | os.PathLike)):
                raise UserError(f"{name} must be a name in quotes, not {value!r}.")
        if isinstance(self.demos, numbers.Number) or (
            isinstance(self.demos, str) and not self.demos
        ):
            raise UserError(
                f"demos must be a name in quotes, or a list of them, not {self.demos!r}."
            )
        if not (callable(self.expert) or isinstance(self.expert, str | os.PathLike | None)):
            raise UserError(f"expert must be a name in quotes or a function, not {self.expert!r}.")
        if not (self.env is None or callable(self.env) or (isinstance(self.env, str) and self.env)):
            raise UserError(
                "env must be a name in quotes, or a function that makes the environment, such as "
                f"@my_module.load without (), not {self.env!r}."
            )
        self.callbacks = [self.callbacks] if callable(self.callbacks) else self.callbacks or ()
        if not isinstance(self.callbacks, list | tuple) or not all(map(callable, self.callbacks)):
            raise UserError(
                f"callbacks must be a list of functions of (step, metrics), not {self.callbacks!r}."
            )
        if not isinstance(self.env_kwargs, Mapping | None):
            raise UserError(f"env_kwargs must be a dict, not {self.env_kwargs!r}.")
        for name in ("steps", "step_budget"):
            if isinstance(value := getattr(self, name), float) and value.is_integer():  # As in 1e6
                setattr(self, name, int(value))
        for name in (
            *("steps", "step_budget", "env_processes", "eval_episodes"),
            *("patience", "settle_steps", "replicas"),
        ):
            if getattr(self, name) is not None:
                check_integers(1, **{name: getattr(self, name)})
        if self.unmarked_ends is not None:
            self.unmarked_ends = chosen("unmarked_ends", self.unmarked_ends, UNMARKED_ENDS)
        check_integers(1, recorded_episodes=self.recorded_episodes)
        check_integers(
            0, seed=self.seed, evaluations=self.evaluations, final_episodes=self.final_episodes
        )
        check_numbers(0, 0.9, held_out_fraction=self.held_out_fraction)
        check_limits(selection_fraction=self.selection_fraction, minutes=self.minutes)
        if self.step_budget and (self.collectors or self.server):
            raise UserError(
                "Collectors run ahead of the learner, so a step_budget cannot bound them. Use "
                "tfgail.train.env_processes in their place."
            )
        super().__post_init__()
