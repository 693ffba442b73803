"""Scores for the policy as it stands, by which the exported one is picked. Lower is better."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core import ends, specs
from tfgail.core.demonstrations import Demonstrations, returns_of
from tfgail.core.episode import duration, rows
from tfgail.envs.task import Task
from tfgail.evaluation.distance import StateDistance
from tfgail.evaluation.play import play
from tfgail.feeds.windows import Windows
from tfgail.policies.players import player_for

# The most that a held-out error is measured on, and the most in one call.
_MOST_WINDOWS, _MOST_BYTES, _BYTES_PER_CALL = 50_000, 100_000_000, 4_000_000
_FEWEST_EPISODES, _MOST_EPISODES, _USUAL_STEPS = 8, 32, 8000
# Episodes are played side by side and kept whole, so there is no room for many with images.
_BULKY_SIZE = 1000


class EvaluationResult(NamedTuple):
    """`figures` are for people to read; only `score` decides anything."""

    score: float
    figures: dict[str, float]
    env_steps: int = 0


class Evaluator(Protocol):
    name: str
    plays: bool

    def __call__(self, *, final: bool = False) -> EvaluationResult:
        """With `final`, a more careful judgement, to decide between the best few."""


def usual_episodes(task: Task) -> int:
    """More where the expert's are short, since each then says less and costs less."""
    if task.demonstrations is None or task.size > _BULKY_SIZE:
        return _FEWEST_EPISODES
    length = np.mean([duration(episode) for episode in task.demonstrations.episodes])
    return int(np.clip(_USUAL_STEPS / length, _FEWEST_EPISODES, _MOST_EPISODES))


class EpisodeEvaluator:
    """Plays episodes, and scores them as `name` says.

    That is "distance" from the expert's, "return", or "latest", which only measures.

    Every candidate meets the same starts. The finalists meet new ones, three times as many, since
    the best of several noisy scores is partly luck.
    """

    plays = True

    def __init__(self, name: str, agent: TFAgent, task: Task, episodes: int, seed: int) -> None:
        self.name = name
        self._task = task
        self._episodes = episodes
        self._seed = seed
        self._player = player_for(agent.policy, seed)
        self._distance = None
        if name == "distance":
            assert task.demonstrations is not None
            self._distance = StateDistance(task.demonstrations, task.observation_spec, task.horizon)

    def __call__(self, *, final: bool = False) -> EvaluationResult:
        count = 3 * self._episodes if final else self._episodes
        self._player.refresh()
        with self._task.make_environment(count, self._seed + final * self._episodes) as env:
            episodes = play(env, self._player.act, self._task.horizon)
        figures = {
            "return": float(returns_of(episodes).mean()),
            "length": episodes.num_steps / count,
        }
        if self._distance is None:
            return EvaluationResult(-figures["return"], figures, episodes.num_steps)
        distance = self._distance(episodes)
        return EvaluationResult(distance, figures | {"distance": distance}, episodes.num_steps)


class HeldOutEvaluator:
    """Scores a cloning agent on steps that it did not train on.

    Continuous actions go by their error, since the likelihood turns on the learned deviation,
    which a greedy policy never uses. Discrete ones go by the likelihood, which has fewer ties.
    Named "latest", it only measures.
    """

    plays = False

    def __init__(
        self,
        agent: TFAgent,
        held_out: Demonstrations,
        training: Demonstrations,
        name: str = "held_out",
    ) -> None:
        self.name = name
        self._agent, self._held_out, self._training = agent, held_out, training
        self._loss = tf.function(agent.loss, autograph=False, reduce_retracing=True)
        self._continuous = any(map(specs.is_continuous, tf.nest.flatten(agent.action_spec)))
        self._batches: list[Any] = []

    def __call__(self, *, final: bool = False) -> EvaluationResult:
        """With `final`, the figures include the error on some of the training data."""
        self._batches = self._batches or self._sample(self._held_out, 1.0)
        loss, error = self._means(self._batches)
        figures = {"held_out_loss": loss}
        if error is None:
            return EvaluationResult(loss, figures)
        figures["held_out_error"] = error
        if final:
            figures["training_error"] = self._means(self._sample(self._training, 0.1))[1] or 0.0
        return EvaluationResult(error if self._continuous else loss, figures)

    def _sample(self, demonstrations: Demonstrations, share: float) -> list[Any]:
        windows = Windows(demonstrations, self._agent, share * _MOST_BYTES)
        places, gather = next(windows.epoch(np.random.default_rng(0)))
        count = share * min(_MOST_WINDOWS, _MOST_BYTES / windows.window_bytes)
        sample = gather(places[: math.ceil(count)])
        size = max(_BYTES_PER_CALL // windows.window_bytes, 1)
        return [rows(sample, slice(i, i + size)) for i in range(0, len(sample.step_type), size)]

    def _means(self, batches: list[Any]) -> tuple[float, float | None]:
        infos = [self._loss(batch) for batch in batches]
        read = np.s_[..., : -getattr(self._agent, "lookahead", 0) or None]
        counts = [ends.is_step(batch.step_type[read]).sum() for batch in batches]
        loss = float(np.average([np.mean(info.loss) for info in infos], weights=counts))
        errors = [getattr(info.extra, "action_error", ()) for info in infos]
        return loss, float(np.average(errors, weights=counts)) if tf.is_tensor(errors[0]) else None
