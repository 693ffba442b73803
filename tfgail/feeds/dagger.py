"""DAgger (Ross et al. 2011): the expert labels the states that the learner gets into."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tree
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.episode import rows
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.envs.environment import Environment
from tfgail.feeds.collector import collect, count_steps
from tfgail.feeds.feed import Batch, Sources, as_fed
from tfgail.feeds.replay_table import ReplayTable, serve_replay
from tfgail.feeds.windows import every_step
from tfgail.policies.expert import Expert
from tfgail.policies.players import Player, player_for


class DAggerFeed:
    """Each round adds labelled steps to a data set in Reverb, and clones from all of it.

    Every environment step is one label. Demonstrations, if there are any, start the data set.

    Args:
        num_envs: Environments stepped together.
        rollout_steps: Steps of each environment in one round.
        updates: Gradient steps in one round.
        batch_size: Steps in one gradient step.
        initial_mixing: The chance, at first, that a step takes the expert's action.
        mixing_steps: The environment steps over which that chance falls linearly to 0.
        capacity: Labels kept, rounded up to whole rounds.
    """

    online = True

    def __init__(
        self,
        *,
        num_envs: int = 4,
        rollout_steps: int = 50,
        updates: int = 100,
        batch_size: int = 128,
        initial_mixing: float = 1.0,
        mixing_steps: int = 4000,
        capacity: int = 1_000_000,
    ) -> None:
        check_integers(
            1,
            num_envs=num_envs,
            rollout_steps=rollout_steps,
            updates=updates,
            batch_size=batch_size,
            mixing_steps=mixing_steps,
            capacity=capacity,
        )
        check_numbers(0, 1, initial_mixing=initial_mixing)
        self._block = (num_envs, rollout_steps)
        self._shape = (updates, batch_size)
        self._initial_mixing = initial_mixing
        self._mixing_steps = mixing_steps
        self._blocks = -(-capacity // (num_envs * rollout_steps))

    def usual_steps(self, task_size: int) -> int:
        return min(max(1000 * task_size, 6000), 50_000)

    @contextlib.contextmanager
    def open(self, sources: Sources) -> Iterator[Iterator[Batch]]:
        if sources.agent.train_sequence_length is not None:
            raise UserError("DAgger keeps single steps, so it cannot train a policy with memory.")
        with (
            sources.make_environment(self._block[0], sources.seed) as env,
            serve_replay(self._blocks, 1, sources) as labels,
        ):
            if sources.demonstrations is not None and labels.is_empty:
                steps, size = every_step(sources.demonstrations, sources.seed), np.prod(self._block)
                order = np.arange(len(steps.action))
                for block in np.resize(order, (-(-len(order) // size), *self._block)):
                    labels.add(rows(steps, block))
            yield self._batches(sources, env, labels)

    def _batches(self, sources: Sources, env: Environment, labels: ReplayTable) -> Iterator[Batch]:
        assert sources.expert is not None
        mixer = _Mixer(player_for(sources.agent.policy, sources.seed), sources.expert, sources.seed)
        taken = sources.steps
        env.reset()
        while True:
            mixer.mixing = self._initial_mixing * (1 - taken / self._mixing_steps)
            rollout = collect(env, mixer, self._block[1], sources.clock)
            taken += count_steps(rollout)
            frames = tree.map_structure(lambda column: column[:, :-1], rollout)
            frames = as_fed(frames, sources)._replace(action=np.stack(mixer.labels, 1))
            with sources.clock.measure("reverb"):
                labels.add(frames)
                draw = labels.draw(self._shape)
            yield Batch(draw.windows, count_steps(rollout), self._shape[0])


class _Mixer:
    """A player that asks the expert at every step, and sometimes does as it says."""

    def __init__(self, learner: Player, expert: Expert, seed: int) -> None:
        self._learner = learner
        self._expert = expert
        self._random = np.random.default_rng(seed)
        self.mixing = 0.0
        self.labels: list[np.ndarray] = []

    def refresh(self) -> None:
        self._learner.refresh()
        self.labels = []

    def act(self, time_step: TimeStep, *, remember: bool = True) -> np.ndarray:
        action = np.array(self._learner.act(time_step, remember=remember))
        if remember:
            self.labels.append(self._expert(time_step))
            follow = self._random.random(len(action)) < self.mixing
            action[follow] = self.labels[-1][follow]
        return action

    def info(self, observations: Any, actions: Any) -> Any:
        return ()
