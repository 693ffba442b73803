"""Scores for the policy as it stands, by which the exported one is picked. Lower is better."""

from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.feeds.offline import real_steps
from tfgail.policies.players import player_for
from tfgail.training.distance import StateDistance
from tfgail.training.play import play, returns_of
from tfgail.training.task import Task


class Judgement(NamedTuple):
    """`figures` are for people to read; only `score` decides anything."""

    score: float
    figures: dict[str, float]
    env_steps: int = 0


class Judge(Protocol):
    name: str

    def __call__(self, *, final: bool = False) -> Judgement:
        """With `final`, a more careful judgement, to decide between the best few."""


class EpisodeJudge:
    """Plays episodes, and scores them as `name` says.

    That is "distance" from the expert's, "return", or "latest", which finds all equally good and
    so leaves the choice to the tie-break.

    Every candidate meets the same starts. The finalists meet new ones, three times as many, since
    the best of several noisy scores is partly luck.
    """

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

    def __call__(self, *, final: bool = False) -> Judgement:
        count = 3 * self._episodes if final else self._episodes
        self._player.refresh()
        with self._task.make_environment(count, self._seed + final * self._episodes) as env:
            episodes = play(env, self._player.act, self._task.horizon)
        figures = {
            "return": float(returns_of(episodes).mean()),
            "length": episodes.num_steps / count,
        }
        if self._distance is None:
            return Judgement(
                -figures["return"] if self.name == "return" else 0.0, figures, episodes.num_steps
            )
        distance = self._distance(episodes)
        return Judgement(distance, figures | {"distance": distance}, episodes.num_steps)


class HeldOutJudge:
    """Scores a cloning agent on steps that it did not train on.

    Continuous actions go by their error, since the likelihood turns on the learned deviation,
    which a greedy policy never uses. Discrete ones go by the likelihood, which has fewer ties.
    """

    name = "held_out"

    def __init__(self, agent: TFAgent, held_out: Demonstrations) -> None:
        self._steps = real_steps(held_out)
        self._loss = tf.function(agent.loss, autograph=False)
        self._continuous = specs.is_continuous(agent.action_spec)

    def __call__(self, *, final: bool = False) -> Judgement:
        info = self._loss(self._steps)
        loss = float(np.mean(info.loss))
        figures = {"held_out_loss": loss}
        if not hasattr(info.extra, "action_error"):
            return Judgement(loss, figures)
        error = float(info.extra.action_error)
        return Judgement(error if self._continuous else loss, figures | {"held_out_error": error})
