"""Fresh on-policy experience."""

import contextlib
from collections.abc import Iterator

import numpy as np
import reverb
import tree
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import FIRST, LAST
from tfgail.core.errors import UserError, check_integers
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import collect, count_steps
from tfgail.feeds.feed import Batch, Collect, Sources, as_fed
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.server import Channel, serve
from tfgail.policies.players import Player, player_for


class _QueueFeed(OnlineFeed):
    """Each round's rollout crosses a Reverb queue as one item; nothing is fetched ahead."""

    def _rollout(self, sources: Sources, env: Environment, player: Player) -> Trajectory:
        raise NotImplementedError

    def check(self, agent: TFAgent) -> None:
        if agent.train_sequence_length is not None:
            raise UserError(
                "This agent learns from a replay: set tfgail.train.feed = @tfgail.ReplayFeed."
            )

    def collector(self, sources: Sources, env: Environment) -> Collect:
        player = player_for(sources.agent.collect_policy, sources.seed)
        env.reset()
        return lambda _: as_fed(self._rollout(sources, env, player), sources)

    @contextlib.contextmanager
    def _learner(self, sources: Sources, play: Collect) -> Iterator[Iterator[Batch]]:
        def batches(channel: Channel | None) -> Iterator[Batch]:
            while True:
                rollout = play(False)
                if channel:
                    with sources.clock.measure("reverb"):
                        channel.put(rollout)
                        (rollout,) = channel.take()
                yield Batch(rollout, count_steps(rollout))

        if sources.collect:  # It has crossed a queue already.
            yield batches(None)
            return
        with serve(reverb.Table.queue("rollouts", 1), sources.scratch) as channel:
            yield batches(channel)


class RolloutFeed(_QueueFeed):
    """Stretches of a fixed length, each going on from the last.

    Args:
        num_envs: Environments stepped together.
        rollout_steps: Steps of each environment in one round.
    """

    rollout_steps: int

    def __init__(self, *, num_envs: int = 16, rollout_steps: int = 256) -> None:
        check_integers(1, num_envs=num_envs, rollout_steps=rollout_steps)
        self.num_envs = num_envs
        self.rollout_steps = rollout_steps

    def usual_steps(self, task_size: int) -> int:
        return min(max(4_000 * task_size**2, 150_000), 1_000_000)

    def _rollout(self, sources: Sources, env: Environment, player: Player) -> Trajectory:
        return collect(env, player, self.rollout_steps, sources.clock)


class EpisodeFeed(_QueueFeed):
    """Whole episodes, one to a row, padded with boundaries to the time limit.

    Args:
        episodes: Played side by side in one round.
    """

    def __init__(self, *, episodes: int = 8) -> None:
        check_integers(1, episodes=episodes)
        self.num_envs = episodes

    def usual_steps(self, task_size: int) -> int:
        return min(max(40_000 * task_size, 200_000), 1_000_000)

    def _rollout(self, sources: Sources, env: Environment, player: Player) -> Trajectory:
        env.reset()
        played = collect(env, player, sources.horizon, sources.clock, until_all_end=True)
        ended = played.step_type == LAST
        ended[:, -1] = True
        lengths, time = ended.argmax(1)[:, None], np.arange(sources.horizon + 1)
        index = np.arange(self.num_envs)[:, None], np.minimum(time, lengths)
        frames, over = tree.map_structure(lambda column: column[index], played), time >= lengths
        next_step_type = np.where(time == lengths - 1, LAST, frames.next_step_type)
        return frames._replace(
            step_type=np.where(over, LAST, frames.step_type).astype(np.int32),
            next_step_type=np.where(over, FIRST, next_step_type).astype(np.int32),
        )
