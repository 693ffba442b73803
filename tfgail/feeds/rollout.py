"""Fresh on-policy experience."""

import contextlib
from collections.abc import Iterator

import numpy as np
import reverb
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import FIRST, LAST
from tfgail.core.errors import UserError, check_integers
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import collect, count_steps
from tfgail.feeds.feed import Batch, Sources, as_fed
from tfgail.feeds.server import Channel, serve
from tfgail.policies.players import Player, player_for


class _QueueFeed:
    """Each round's rollout crosses a Reverb queue as one item; nothing is fetched ahead."""

    online = True
    _num_envs: int

    def _rollout(self, sources: Sources, env: Environment, player: Player) -> Trajectory:
        raise NotImplementedError

    @contextlib.contextmanager
    def open(self, sources: Sources) -> Iterator[Iterator[Batch]]:
        if sources.agent.train_sequence_length is not None:
            raise UserError(
                "This agent learns from a replay: set tfgail.train.feed = @tfgail.ReplayFeed."
            )
        with (
            sources.make_environment(self._num_envs, sources.seed) as env,
            serve(reverb.Table.queue("rollouts", 1), sources.scratch) as channel,
        ):
            yield self._batches(sources, env, channel)

    def _batches(self, sources: Sources, env: Environment, channel: Channel) -> Iterator[Batch]:
        player = player_for(sources.agent.collect_policy, sources.seed)
        env.reset()
        while True:
            rollout = as_fed(self._rollout(sources, env, player), sources)
            with sources.clock.measure("reverb"):
                channel.put(rollout)
                (experience,) = channel.take()
            yield Batch(experience, count_steps(rollout))


class RolloutFeed(_QueueFeed):
    """Stretches of a fixed length, each going on from the last.

    Args:
        num_envs: Environments stepped together.
        rollout_steps: Steps of each environment in one round.
    """

    def __init__(self, *, num_envs: int = 16, rollout_steps: int = 256) -> None:
        check_integers(1, num_envs=num_envs, rollout_steps=rollout_steps)
        self._num_envs = num_envs
        self._rollout_steps = rollout_steps

    def usual_steps(self, task_size: int) -> int:
        return min(max(20_000 * task_size, 150_000), 500_000)

    def _rollout(self, sources: Sources, env: Environment, player: Player) -> Trajectory:
        return collect(env, player, self._rollout_steps, sources.clock)


class EpisodeFeed(_QueueFeed):
    """Whole episodes, one to a row, padded with boundaries to the time limit.

    Args:
        episodes: Played side by side in one round.
    """

    def __init__(self, *, episodes: int = 8) -> None:
        check_integers(1, episodes=episodes)
        self._num_envs = episodes

    def usual_steps(self, task_size: int) -> int:
        return min(max(40_000 * task_size, 200_000), 1_000_000)

    def _rollout(self, sources: Sources, env: Environment, player: Player) -> Trajectory:
        env.reset()
        played = collect(env, player, sources.horizon, sources.clock, until_all_end=True)
        ended = played.step_type == LAST
        ended[:, -1] = True
        lengths, time = ended.argmax(1)[:, None], np.arange(sources.horizon + 1)
        index = np.arange(self._num_envs)[:, None], np.minimum(time, lengths)
        frames, over = tree.map_structure(lambda column: column[index], played), time >= lengths
        next_step_type = np.where(time == lengths - 1, LAST, frames.next_step_type)
        return frames._replace(
            step_type=np.where(over, LAST, frames.step_type).astype(np.int32),
            next_step_type=np.where(over, FIRST, next_step_type).astype(np.int32),
        )
