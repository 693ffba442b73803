"""The suite's tasks: their recordings, their simulators and their measures."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

import tfgail
from benchmarks.harness import Played
from benchmarks.tasks import people
from tfgail.envs.make import make

# D4RL's returns of random play and of its expert, which its score puts at 0 and 100.
_PEN_RANDOM, _PEN_EXPERT = 96.26, 3076.83


def mean_return(played: Played) -> float:
    return played.returns.mean()


def success(played: Played) -> float:
    return 100 * played.successes.mean()


def pen_score(played: Played) -> float:
    return 100 * (mean_return(played) - _PEN_RANDOM) / (_PEN_EXPERT - _PEN_RANDOM)


def best_reward(played: Played) -> float:
    return played.best_rewards.mean()


@dataclasses.dataclass(frozen=True)
class SuiteTask:
    """One row of the suite.

    Attributes:
        recordings: Their path under the data folder, or a function of that folder that gives them.
        make_env: Makes the simulator.
        measure: The task's own measure of some episodes.
        level: What the demonstrators reach on that measure.
        episodes: The number of episodes that a policy plays.
    """

    recordings: str | Callable[[Path], Any]
    make_env: Callable[[], gymnasium.Env]
    measure: Callable[[Played], float]
    level: float
    episodes: int = 200

    def demos(self, data: Path) -> Any:
        """Returns what `tfgail.train` takes as `demos`."""
        return self.recordings(data) if callable(self.recordings) else data / self.recordings

    def load(self, data: Path) -> tfgail.Demonstrations:
        return tfgail.load_demonstrations(self.demos(data))


class _EndOnSuccess(gymnasium.Wrapper):
    """Saves the steps after a success, which cannot change a rate of success at any step."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        won = bool(info.get("success", info.get("is_success")))
        return observation, reward, terminated, truncated or won, info


def _loaded(module: str, *arguments: Any) -> gymnasium.Env:
    return importlib.import_module(module).load(*arguments)


def _overcooked(layout: str, level: float) -> SuiteTask:
    make_env = functools.partial(_loaded, "overcooked", layout)
    return SuiteTask(f"overcooked/{layout}.npz", make_env, mean_return, level, episodes=50)


def _machine_expert(env: str, level: float) -> SuiteTask:
    path = f"cs285/expert_data_{env}.pkl"
    return SuiteTask(path, functools.partial(make, env), mean_return, level, episodes=20)


TASKS = {
    "cramped_room": _overcooked("cramped_room", 117),
    "asymmetric_advantages": _overcooked("asymmetric_advantages", 174),
    "avoiding": SuiteTask(
        "d3il_avoiding/avoiding.npz", functools.partial(_loaded, "avoiding"), success, 100
    ),
    "pick_and_place": SuiteTask(
        "pick_and_place", lambda: _EndOnSuccess(_loaded("pick_and_place")), success, 86
    ),
    "pen": SuiteTask("adroit_pen/pen_human.npz", functools.partial(_loaded, "pen"), pen_score, 89),
    "push_t": SuiteTask(
        lambda data: people.push_t_recordings(data, "states"),
        people.push_t_states,
        best_reward,
        0.947,
    ),
    # Only 8 of the 25 recordings reach the angle that counts, so the level is a whole success.
    "door": SuiteTask(
        "minari/D4RL/door/human-v2", lambda: _EndOnSuccess(people.door()), success, 100
    ),
    "mt10": SuiteTask(lambda _: people.mt10_recordings(), people.MT10, success, 100),
    "hopper": _machine_expert("Hopper-v4", 3717.5),
    "half_cheetah": _machine_expert("HalfCheetah-v4", 4034.8),
    "walker": _machine_expert("Walker2d-v4", 5383.3),
}
