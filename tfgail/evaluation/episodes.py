"""Measures a policy on Gymnasium's own simulators."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.demonstrations import Demonstrations, returns_of
from tfgail.core.ends import FIRST, MID
from tfgail.core.episode import Episode, each, rows
from tfgail.core.errors import UserError
from tfgail.data.recording import copied, stacked
from tfgail.envs.guard import guarded
from tfgail.envs.make import succeeded
from tfgail.evaluation.intervals import mean_interval, share_interval
from tfgail.policies.expert import Expert

_SIDE_BY_SIDE = 50


class Evaluation(NamedTuple):
    """`episodes` leave images and text out. `successes` is None if the task has no such notion."""

    episodes: Demonstrations
    successes: list[bool] | None

    def figures(self) -> dict[str, Any]:
        returns, wins = returns_of(self.episodes), self.successes
        return {
            "episodes": len(returns),
            "return_mean": float(returns.mean()),
            "return_std": float(returns.std()),
            "return_interval": mean_interval(returns),
            "length_mean": self.episodes.num_steps / len(returns),
            "success_rate": None if wins is None else float(np.mean(wins)),
            "success_interval": None if wins is None else share_interval(sum(wins), len(wins)),
        }


def evaluate(
    policy: Expert, make: Callable[[], gymnasium.Env], seeds: Sequence[int], most_steps: int
) -> Evaluation:
    """Plays one episode for each seed. One that succeeds at any step counts as a success."""
    games: list[_Game] = []
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(make()) for _ in seeds[:_SIDE_BY_SIDE]]
        for start in range(0, len(seeds), len(envs)):
            batch = [_Game(*pair) for pair in zip(envs, seeds[start:], strict=False)]
            for step in range(most_steps):
                if all(game.ended for game in batch):
                    break
                step_type = np.full(len(batch), MID if step else FIRST, np.int32)
                actions = policy(
                    TimeStep(step_type, (), (), stacked([game.seen for game in batch]))
                )
                for row, game in enumerate(batch):
                    game.step(rows(actions, row))
            games += batch
    try:
        episodes = Demonstrations(game.episode() for game in games)
    except UserError as error:
        raise UserError(
            f"An evaluation episode is unusable: {error}. Check the environment."
        ) from None
    knows = any(game.success is not None for game in games)
    return Evaluation(episodes, [bool(game.success) for game in games] if knows else None)


class _Game:
    def __init__(self, env: gymnasium.Env, seed: int) -> None:
        self._env = env
        self.seen = copied(guarded(lambda: env.reset(seed=seed))[0])
        self._steps: list[tuple[Any, Any, float]] = []
        self.ended = self._terminated = False
        self.success: bool | None = None

    def step(self, action: Any) -> None:
        if self.ended:
            return
        seen, reward, self._terminated, truncated, info = guarded(self._env.step, action)
        self._steps.append((each(_unless_bulky, self.seen), action, float(reward)))
        self.seen, self.ended = copied(seen), self._terminated or truncated
        self.success = self.success or succeeded(self._env, reward, info)

    def episode(self) -> Episode:
        observations, actions, rewards = map(list, zip(*self._steps, strict=True))
        return Episode(
            stacked(observations),
            stacked(actions),
            rewards=np.array(rewards),
            terminated=self._terminated,
            truncated=True,
        )


def _unless_bulky(part: Any) -> Any:
    """Empty text holds the place of images and text, as nothing measures it."""
    return "" if isinstance(part, str) or np.ndim(part) >= 3 else part
