"""Measures a policy's return and success rate on the task's own simulator, never on EnvPool."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from tf_agents.policies.py_policy import PyPolicy

from tfgail.core.demonstrations import Demonstrations, returns_of
from tfgail.core.episode import Episode
from tfgail.data.recording import copied
from tfgail.envs.copies import make_copies
from tfgail.envs.environment import Environment
from tfgail.envs.make import succeeded
from tfgail.evaluation.episodes import play_episodes
from tfgail.evaluation.intervals import mean_interval, wilson_interval

_MAX_BATCH_SIZE = 50


class Measurement(NamedTuple):
    """The episodes that a policy played.

    Attributes:
        episodes: The episodes, without their images.
        successes: Whether each episode succeeded, or None if the task does not define success.
    """

    episodes: Demonstrations
    successes: list[bool] | None

    def metrics(self) -> dict[str, Any]:
        """Returns the statistics that `summary.json` and `tfgail eval` report."""
        returns, successes = returns_of(self.episodes), self.successes
        return {
            "episodes": len(returns),
            "return_mean": float(returns.mean()),
            "return_std": float(returns.std()),
            "return_interval": mean_interval(returns),
            "length_mean": self.episodes.num_steps / len(returns),
            "success_rate": None if successes is None else float(np.mean(successes)),
            "success_interval": None
            if successes is None
            else wilson_interval(sum(successes), len(successes)),
        }


def evaluate_policy(
    policy: PyPolicy, make_env: Callable[[], gymnasium.Env], seeds: Sequence[int], max_steps: int
) -> Measurement:
    """Plays one episode for each seed. An episode that succeeds at any step counts as a success."""
    episodes: list[Episode] = []
    successes: list[bool | None] = []
    with contextlib.ExitStack() as stack:
        copies = make_copies(make_env, min(len(seeds), _MAX_BATCH_SIZE))
        envs = [stack.enter_context(env) for env in copies]
        for start in range(0, len(seeds), len(envs)):
            batch_seeds = list(seeds[start : start + len(envs)])
            batch = [_OneEpisode(env) for env in envs[: len(batch_seeds)]]
            vector = gymnasium.vector.SyncVectorEnv(
                [lambda env=env: env for env in batch], copy=False
            )
            env = Environment(vector, batched=True, time_limit=max_steps, seed=batch_seeds)
            episodes += play_episodes(env, policy, max_steps, keep_images=False).episodes
            successes += [env.success for env in batch]
    has_success = any(success is not None for success in successes)
    return Measurement(
        Demonstrations(episodes), list(map(bool, successes)) if has_success else None
    )


class _OneEpisode(gymnasium.Wrapper):
    """Tracks an episode's success, and then idles instead of simulating another episode.

    It idles on the first observation, since a final one may allow no action.
    """

    success: bool | None = None
    _first_observation: Any = None
    _ended = False

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        if not self._ended:
            self._first_observation = copied(self.env.reset(**arguments)[0])
        return self._first_observation, {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._ended:
            return self._first_observation, 0.0, False, False, {}
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.success = self.success or succeeded(self.env, float(reward), info)
        self._ended = terminated or truncated
        return observation, reward, terminated, truncated, {}

    def close(self) -> None:
        """Leaves the environment open for the next batch."""
