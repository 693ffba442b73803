"""Off-policy experience."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tree
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import LAST
from tfgail.core.episode import rows
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import collect, count_steps
from tfgail.feeds.feed import Batch, Collect, Sources, as_fed
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.replay_table import ReplayTable, serve_replay
from tfgail.feeds.server import ServerUnavailable
from tfgail.policies.players import Player, RandomPlayer, player_for
from tfgail.runtime.clock import Clock

_SMALLEST_ERROR = 1e-3


class ReplayFeed(OnlineFeed):
    """Takes turns: a few steps of every environment into the replay, then a few updates from it.

    So the ratio of samples to inserts is fixed, and collectors wait for a learner that lags.

    Args:
        num_envs: Environments stepped together.
        rollout_steps: Steps of each environment in one round.
        updates: Gradient steps in one round.
        batch_size: Windows in one gradient step.
        capacity: Steps kept, rounded up to whole rounds.
        warmup_steps: Steps before the first update. They take random actions.
        prioritized: Draws windows by their last TD error (Schaul et al. 2016), not uniformly.
        priority_exponent: The power of that error that makes a priority.
        importance_exponent: How far the loss weights undo the uneven draw, from 0 to 1.
    """

    rollout_steps: int

    def __init__(
        self,
        *,
        num_envs: int = 8,
        rollout_steps: int = 16,
        updates: int = 32,
        batch_size: int = 128,
        capacity: int = 1_000_000,
        warmup_steps: int = 1000,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.5,
    ) -> None:
        check_integers(
            1,
            num_envs=num_envs,
            rollout_steps=rollout_steps,
            updates=updates,
            batch_size=batch_size,
            capacity=capacity,
        )
        check_integers(0, warmup_steps=warmup_steps)
        check_numbers(
            0, 1, priority_exponent=priority_exponent, importance_exponent=importance_exponent
        )
        self.num_envs = num_envs
        self.rollout_steps = rollout_steps
        self._shape = (updates, batch_size)
        self.replay_blocks = -(-capacity // (num_envs * rollout_steps))
        self._warmup_steps = warmup_steps
        self._prioritized = prioritized
        self._priority_exponent = priority_exponent
        self._importance_exponent = importance_exponent

    def usual_steps(self, task_size: int) -> int:
        return min(max(12_000 * task_size, 50_000), 240_000)

    def check(self, agent: TFAgent) -> None:
        if agent.train_sequence_length is None:
            raise UserError(
                "This agent learns on-policy: set tfgail.train.feed = @tfgail.RolloutFeed."
            )

    def collector(self, sources: Sources, env: Environment) -> Collect:
        policy, earlier = sources.agent.collect_policy, None
        player: Player = player_for(policy, sources.seed)
        warmer = player if policy.info_spec else RandomPlayer(policy.action_spec, sources.seed)
        env.reset()

        def play(at_random: bool) -> Trajectory:
            nonlocal earlier
            rollout = collect(
                env, warmer if at_random else player, self.rollout_steps, sources.clock
            )
            overlap = sources.agent.train_sequence_length - 2
            earlier = _joined(earlier, as_fed(rollout, sources), overlap)
            return earlier

        return play

    @contextlib.contextmanager
    def _learner(self, sources: Sources, play: Collect) -> Iterator[Iterator[Batch]]:
        width = sources.agent.train_sequence_length
        with serve_replay(self.replay_blocks, width, sources) as replay:
            yield self._batches(play, replay, sources.clock)

    def _batches(self, play: Collect, replay: ReplayTable, clock: Clock) -> Iterator[Batch]:
        warmup_steps = self._warmup_steps if replay.is_empty else 0
        taken = reported = 0
        while True:
            frames = play(taken < warmup_steps)
            taken += count_steps(rows(frames, np.s_[:, -1 - self.rollout_steps :]))
            try:
                with clock.measure("reverb"):
                    replay.add(frames)
                    if taken < warmup_steps or replay.is_empty:
                        continue
                    draw = replay.draw(self._shape)
            except ServerUnavailable:  # The next round waits for the server.
                continue
            batch = Batch(draw.windows, taken - reported, self._shape[0])
            reported = taken
            if self._prioritized:
                weights = (
                    draw.probabilities.min() / draw.probabilities
                ) ** self._importance_exponent
                feedback = functools.partial(self._reprioritize, replay, draw.places)
                batch = batch._replace(weights=weights.astype(np.float32), feedback=feedback)
            yield batch

    def _reprioritize(self, replay: ReplayTable, places: Any, loss_infos: LossInfo) -> None:
        errors = [x for path, x in tree.flatten_with_path(loss_infos) if path[-1] == "td_error"]
        if not errors:
            raise UserError("A prioritised replay needs an agent whose LossInfo has a td_error.")
        sizes = np.abs(np.reshape(errors[0], self._shape)) + _SMALLEST_ERROR
        with contextlib.suppress(ServerUnavailable):
            replay.reprioritize(places, sizes**self._priority_exponent)


def _joined(earlier: Trajectory | None, rollout: Trajectory, overlap: int) -> Trajectory:
    """Puts in front the `overlap` steps whose windows the earlier block could not finish."""
    if earlier is None:
        earlier = tree.map_structure(lambda x: x[:, :1].repeat(overlap + 1, 1), rollout)
        earlier.step_type[:] = LAST
    return tree.map_structure(
        lambda old, new: np.concatenate([old[:, -1 - overlap : -1], new], 1), earlier, rollout
    )
