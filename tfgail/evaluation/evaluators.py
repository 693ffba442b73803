"""Evaluators, whose scores select the policy to export. A lower score is better."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.stock import traits_of
from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations, has_actions, returns_of
from tfgail.core.episode import rows
from tfgail.envs.task import Task
from tfgail.evaluation.as_exported import AsExported
from tfgail.evaluation.distance import StateDistance
from tfgail.evaluation.episodes import mean_duration, play_task
from tfgail.evaluation.measurement import Measurement, evaluate_policy
from tfgail.feeds.windows import WindowSampler
from tfgail.policies.py_policies import as_py_policy

FINAL_ROUNDS = 3
# These limit the sample on which the held-out error is measured, and the size of its batches.
_MAX_WINDOWS, _MAX_BYTES, _BYTES_PER_CALL = 50_000, 100_000_000, 4_000_000
_MIN_EPISODES, _USUAL_EPISODES, _MAX_EPISODES, _TARGET_STEPS = 8, 32, 256, 8000
# More than the usual episodes may take this fraction of the steps between two evaluations.
_SHARE_OF_INTERVAL = 0.25
# Episodes run as one batch and are kept whole, so few fit in memory if observations are large.
_MAX_NUMBERS = 150_000_000


class EvaluationResult(NamedTuple):
    """The outcome of one evaluation.

    Attributes:
        score: The only value that selection uses.
        metrics: Values for the logs and the report.
        env_steps: The environment steps that the evaluation took.
    """

    score: float
    metrics: dict[str, float]
    env_steps: int = 0


class Evaluator(Protocol):
    """Scores the policy with its current weights.

    Attributes:
        name: What the score measures, as `selected_by` in the summary gives it.
        uses_environment: Whether an evaluation plays episodes.
        rounds: The number of rounds in which the last candidates are compared, at the least.
    """

    name: str
    uses_environment: bool
    rounds: int

    def __call__(self, *, final: int = 0) -> EvaluationResult:
        """Evaluates the policy: periodically, or for the final round of that number, from 1."""


def default_num_episodes(task: Task, interval: int) -> int:
    """Returns the episodes per evaluation: more where they are short, and so cheap and noisy."""
    if task.demonstrations is None:
        return _MIN_EPISODES
    length = mean_duration(task.demonstrations)
    wanted = min(_TARGET_STEPS / length, _MAX_NUMBERS / (task.horizon * task.size))
    affordable = np.clip(_SHARE_OF_INTERVAL * interval / length, _USUAL_EPISODES, _MAX_EPISODES)
    return int(np.clip(wanted, _MIN_EPISODES, affordable))


class EpisodeEvaluator:
    """Scores a policy by playing episodes.

    Every candidate gets the same initial states. Each final round uses new ones, since the best of
    several noisy scores is partly luck.

    Args:
        name: The score: "distance" from the expert's states, "return", or "latest", which records
            metrics but selects nothing.
        agent: The agent whose policy is evaluated.
        task: The environment, and the demonstrations that the distance is measured from.
        episodes: The number of episodes in a periodic evaluation.
        final_episodes: The number in the first `rounds` final rounds together.
        seed: The first episode's seed.
        contest_steps: The steps that it may take to find out how the policy's export would act, or
            None if that is always greedily.
    """

    uses_environment = True

    def __init__(
        self,
        name: str,
        agent: TFAgent,
        task: Task,
        episodes: int,
        final_episodes: int,
        seed: int,
        contest_steps: int | None = None,
    ) -> None:
        self.name = name
        self._task = task
        self._episodes, self._final_episodes = episodes, final_episodes
        self.rounds = max(min(FINAL_ROUNDS, final_episodes), 1)
        self._seed = seed
        self._policy = as_py_policy(agent.policy, seed)
        traits, recorded = traits_of(agent), task.demonstrations
        self._distance = StateDistance.of(task, traits) if name == "distance" else None
        self._as_exported: AsExported | None = None
        self._limit = math.inf
        if self._distance and recorded:
            # A candidate that takes twice as long as the expert needs no more episodes to lose.
            self._limit = max(2 * episodes * mean_duration(recorded), _TARGET_STEPS)
        # A residual acts as its clone does.
        may_draw = self._distance and traits.on_clone is None and recorded and has_actions(recorded)
        if may_draw and recorded and contest_steps is not None:
            self._as_exported = AsExported(agent.policy, task, recorded, contest_steps, seed)

    def __call__(self, *, final: int = 0) -> EvaluationResult:
        count, seed = self._episodes, self._seed
        if final:
            count = self._final_episodes // self.rounds
            seed += self._episodes + (final - 1) * count
        self._policy.update_weights()
        policy, steps = self._as_exported(self._policy) if self._as_exported else (self._policy, 0)
        episodes = play_task(self._task, policy, count, seed, self._limit)
        steps += episodes.num_steps
        metrics = {
            "return": float(returns_of(episodes).mean()),
            "length": episodes.num_steps / len(episodes),
        }
        flags = [episode.success for episode in episodes.episodes]
        # Success is as good as a reward, so an imitation run is not given it.
        if self.name == "return" and any(flag is not None for flag in flags):
            metrics["success"] = float(np.mean(list(map(bool, flags))))
        if self._distance is None:
            return EvaluationResult(-metrics["return"], metrics, steps)
        distance = self._distance(episodes)
        return EvaluationResult(distance, metrics | {"distance": distance}, steps)

    def measure(self, count: int) -> Measurement:
        """Plays `count` episodes that no evaluation has used. Every call has the same seeds."""
        self._policy.update_weights()
        first, task = self._seed + self._episodes + self._final_episodes, self._task
        seeds = range(first, first + count)
        return evaluate_policy(self._policy, task.make_gymnasium, seeds, task.horizon, task.workers)


class HeldOutEvaluator:
    """Scores a cloning agent on steps that it did not train on, by the metric that its traits name.

    Args:
        agent: The agent whose `loss` is evaluated.
        held_out: The validation data.
        training: The training data, whose error the final evaluation also reports.
        name: "held_out", or "latest" to record metrics but select nothing.
    """

    uses_environment, rounds = False, 1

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
        self._traits = traits_of(agent)
        self._batches: list[Any] = []

    def __call__(self, *, final: int = 0) -> EvaluationResult:
        """Evaluates the agent. With `final`, the metrics include those of the training data."""
        self._batches = self._batches or self._sample(self._held_out, 1.0)
        means = self._means(self._batches)
        metrics = {f"held_out_{name}": mean for name, mean in means.items()}
        if final and len(means) > 1:
            training = self._means(self._sample(self._training, 0.1))
            metrics |= {f"training_{name}": x for name, x in training.items() if name != "loss"}
        return EvaluationResult(means.get(self._traits.validation_score, means["loss"]), metrics)

    def _sample(self, demonstrations: Demonstrations, fraction: float) -> list[Any]:
        windows = WindowSampler.for_agent(self._agent, demonstrations, fraction * _MAX_BYTES)
        indices, gather = next(windows.epoch(np.random.default_rng(0)))
        count = fraction * min(_MAX_WINDOWS, _MAX_BYTES / windows.window_bytes)
        sample = gather(indices[: math.ceil(count)])
        size = max(_BYTES_PER_CALL // windows.window_bytes, 1)
        return [rows(sample, slice(i, i + size)) for i in range(0, len(sample.step_type), size)]

    def _means(self, batches: list[Any]) -> dict[str, float]:
        """Returns the loss and the agent's validation metrics, averaged over real steps."""
        infos = map(self._loss, batches)
        metrics = [{"loss": x.loss, **self._traits.validation_metrics(x)} for x in infos]
        read = np.s_[..., : -self._traits.lookahead or None]
        counts = [ends.is_step(batch.step_type[read]).sum() for batch in batches]
        return {
            name: float(np.average([np.mean(each[name]) for each in metrics], weights=counts))
            for name in metrics[0]
        }
