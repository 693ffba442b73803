"""The base of feeds that collect experience, in this process or in remote collectors."""

import contextlib
from collections.abc import Iterator

from tfgail.envs.environment import Environment
from tfgail.feeds.feed import Batch, CollectFn, FeedContext, check_suits


class OnlineFeed:
    """A feed that works in rounds. A round is one rollout from each of `num_envs` environments.

    Attributes:
        num_envs: The number of parallel environments.
        rollout_steps: The length of a rollout, or None if it is a whole episode.
        replay_blocks: The replay's capacity in blocks, or 0 for an on-policy feed.
    """

    online = True
    data: str
    num_envs: int
    rollout_steps: int | None = None
    replay_blocks = 0

    def default_steps(self, task_size: int) -> int:
        raise NotImplementedError

    def steps_past_the_end(self, horizon: int) -> int:
        return self.num_envs * (self.rollout_steps or horizon)

    def use_one_environment(self) -> None:
        """Makes one environment take all the steps of a round, or play its one episode."""
        if self.rollout_steps:
            self.rollout_steps *= self.num_envs
        self.num_envs = 1

    def collector(self, context: FeedContext, env: Environment) -> CollectFn:
        """Returns the function that collects a round from `env`, whatever its batch size."""
        raise NotImplementedError

    def _learner(
        self, context: FeedContext, collect_fn: CollectFn
    ) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        """Returns a context manager that yields batches made from `collect_fn`'s rollouts."""
        raise NotImplementedError

    @contextlib.contextmanager
    def open(self, context: FeedContext) -> Iterator[Iterator[Batch]]:
        check_suits(context.agent, self.data)
        with contextlib.ExitStack() as stack:
            collect = context.collect or self.collector(
                context, stack.enter_context(context.make_environment(self.num_envs, context.seed))
            )
            yield stack.enter_context(self._learner(context, collect))
