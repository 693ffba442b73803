"""A feed in two halves, so that collecting may run in other processes."""

import contextlib
from collections.abc import Iterator

from tf_agents.agents.tf_agent import TFAgent

from tfgail.envs.environment import Environment
from tfgail.feeds.feed import Batch, Collect, Sources


class OnlineFeed:
    """A round is one rollout from each of `num_envs` environments.

    Attributes:
        rollout_steps: A rollout's length, or None where it is a whole episode.
        replay_blocks: The rounds that the replay holds; 0 for an on-policy feed, which has none.
    """

    online = True
    num_envs: int
    rollout_steps: int | None = None
    replay_blocks = 0

    def usual_steps(self, task_size: int) -> int:
        raise NotImplementedError

    def check(self, agent: TFAgent) -> None:
        """Refuses an agent that cannot learn from this feed."""
        raise NotImplementedError

    def collector(self, sources: Sources, env: Environment) -> Collect:
        """The half that acts, for any number of environments."""
        raise NotImplementedError

    def _learner(
        self, sources: Sources, play: Collect
    ) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        raise NotImplementedError

    @contextlib.contextmanager
    def open(self, sources: Sources) -> Iterator[Iterator[Batch]]:
        self.check(sources.agent)
        with contextlib.ExitStack() as stack:
            collect = sources.collect or self.collector(
                sources, stack.enter_context(sources.make_environment(self.num_envs, sources.seed))
            )
            yield stack.enter_context(self._learner(sources, collect))
