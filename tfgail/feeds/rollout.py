"""Fresh on-policy experience."""

import contextlib
from collections.abc import Iterator

import numpy as np
import reverb
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import FIRST, LAST
from tfgail.core.errors import check_integers
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import Collector, count_steps
from tfgail.feeds.feed import Batch, CollectFn, FeedContext, mask_rewards
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.server import TableClient, serve_table
from tfgail.policies.py_policies import as_py_policy


class _QueueFeed(OnlineFeed):
    """Passes each round's rollouts through a Reverb queue as one item, without prefetching."""

    data = "on_policy"

    def _rollout(self, context: FeedContext, collector: Collector) -> Trajectory:
        raise NotImplementedError

    def collector(self, context: FeedContext, env: Environment) -> CollectFn:
        policy = as_py_policy(context.agent.collect_policy, context.seed)
        collector = Collector(env, policy, context.clock)
        env.reset()
        return lambda _: mask_rewards(self._rollout(context, collector), context)

    @contextlib.contextmanager
    def _learner(self, context: FeedContext, collect_fn: CollectFn) -> Iterator[Iterator[Batch]]:
        def batches(client: TableClient | None) -> Iterator[Batch]:
            while True:
                rollout = collect_fn(False)
                if client:
                    with context.clock.measure("reverb"):
                        client.put(rollout)
                        (rollout,) = client.take()
                yield Batch(rollout, count_steps(rollout))

        if context.collect:  # Remote rollouts have already passed through a Reverb queue.
            yield batches(None)
            return
        with serve_table(reverb.Table.queue("rollouts", 1), context.scratch) as client:
            yield batches(client)


class RolloutFeed(_QueueFeed):
    """Serves rollouts of a fixed length, each of which continues from the previous one.

    Args:
        num_envs: The number of parallel environments.
        rollout_steps: The steps that each environment takes in one round.
    """

    rollout_steps: int

    def __init__(self, *, num_envs: int = 16, rollout_steps: int = 256) -> None:
        check_integers(1, num_envs=num_envs, rollout_steps=rollout_steps)
        self.num_envs = num_envs
        self.rollout_steps = rollout_steps

    def default_steps(self, task_size: int) -> int:
        return min(max(4_000 * task_size**2, 150_000), 1_000_000)

    def _rollout(self, context: FeedContext, collector: Collector) -> Trajectory:
        return collector.collect(self.rollout_steps)


class EpisodeFeed(_QueueFeed):
    """Serves whole episodes, one in each row, padded with boundary frames to the time limit.

    Args:
        episodes: The number of episodes, played in parallel, in one round.
    """

    def __init__(self, *, episodes: int = 8) -> None:
        check_integers(1, episodes=episodes)
        self.num_envs = episodes

    def default_steps(self, task_size: int) -> int:
        return min(max(40_000 * task_size, 200_000), 1_000_000)

    def _rollout(self, context: FeedContext, collector: Collector) -> Trajectory:
        collector.env.reset()
        rollout = collector.collect(context.horizon, until_all_end=True)
        ended = rollout.step_type == LAST
        ended[:, -1] = True
        lengths, time = ended.argmax(1)[:, None], np.arange(context.horizon + 1)
        index = np.arange(self.num_envs)[:, None], np.minimum(time, lengths)
        frames, padding = tree.map_structure(lambda column: column[index], rollout), time >= lengths
        next_step_type = np.where(time == lengths - 1, LAST, frames.next_step_type)
        return frames._replace(
            step_type=np.where(padding, LAST, frames.step_type).astype(np.int32),
            next_step_type=np.where(padding, FIRST, next_step_type).astype(np.int32),
        )
