"""Fresh on-policy experience."""

import contextlib
from collections.abc import Iterator

import numpy as np
import reverb

from tfgail.core import ends
from tfgail.core.errors import check_integers
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import collect
from tfgail.feeds.feed import Batch, Sources
from tfgail.feeds.server import Channel, serve
from tfgail.policies.players import player_for


class RolloutFeed:
    """Each round's rollout crosses a Reverb queue as one item; nothing is fetched ahead.

    Args:
        num_envs: Environments stepped together.
        rollout_steps: Steps of each environment in one round.
    """

    online = True

    def __init__(self, *, num_envs: int = 16, rollout_steps: int = 256) -> None:
        check_integers(1, num_envs=num_envs, rollout_steps=rollout_steps)
        self._num_envs = num_envs
        self._rollout_steps = rollout_steps

    @contextlib.contextmanager
    def open(self, sources: Sources) -> Iterator[Iterator[Batch]]:
        with (
            sources.make_environment(self._num_envs, sources.seed) as env,
            serve(reverb.Table.queue("rollouts", 1)) as channel,
        ):
            yield self._batches(sources, env, channel)

    def _batches(self, sources: Sources, env: Environment, channel: Channel) -> Iterator[Batch]:
        player = player_for(sources.agent.collect_policy, sources.seed)
        env.reset()
        while True:
            rollout = collect(env, player, self._rollout_steps, sources.clock)
            if sources.hide_rewards:
                rollout = rollout._replace(reward=np.zeros_like(rollout.reward))
            with sources.clock.measure("reverb"):
                channel.put(rollout)
                (experience,) = channel.take()
            yield Batch(experience, int(ends.is_step(rollout.step_type[:, :-1]).sum()))
