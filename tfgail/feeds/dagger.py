"""DAgger (Ross et al. 2011): the expert labels the states that the learner visits."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tree
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.episode import rows
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.envs.environment import Environment
from tfgail.export.expert import Expert
from tfgail.feeds.collector import Collector, count_steps
from tfgail.feeds.feed import Batch, FeedContext, mask_rewards
from tfgail.feeds.replay_table import ReplayTable, serve_replay
from tfgail.feeds.windows import all_steps
from tfgail.policies.py_policies import BatchedPyPolicy, as_py_policy, stack_in_time


class DAggerFeed:
    """Adds expert-labelled steps to a data set in Reverb each round, and samples from all of it.

    Every environment step yields one label. Demonstrations, if there are any, seed the data set.

    Args:
        num_envs: The number of parallel environments.
        rollout_steps: The steps that each environment takes in one round.
        updates: The gradient steps in one round.
        batch_size: The steps in one batch.
        initial_mixing: The initial probability that a step takes the expert's action.
        mixing_steps: The environment steps over which that probability decays linearly to 0.
        capacity: The number of labels kept, rounded up to whole rounds.
    """

    online = True
    data = "offline"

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
        self.num_envs, self._block = num_envs, (num_envs, rollout_steps)
        self._shape = (updates, batch_size)
        self._initial_mixing = initial_mixing
        self._mixing_steps = mixing_steps
        self._blocks = -(-capacity // (num_envs * rollout_steps))

    def default_steps(self, task_size: int) -> int:
        return min(max(1000 * task_size, 6000), 50_000)

    def use_one_environment(self) -> None:
        """Makes one environment take all the steps of a round."""
        self.num_envs, self._block = 1, (1, self._block[0] * self._block[1])

    def steps_past_the_end(self, horizon: int) -> int:
        return self._block[0] * self._block[1]

    @contextlib.contextmanager
    def open(self, context: FeedContext) -> Iterator[Iterator[Batch]]:
        if context.agent.train_sequence_length is not None:
            raise UserError("DAgger keeps single steps, so it cannot train a policy with memory.")
        with (
            context.make_environment(self._block[0], context.seed) as env,
            serve_replay(self._blocks, 1, context) as labels,
        ):
            if context.demonstrations is not None and labels.is_empty:
                steps, size = all_steps(context.demonstrations, context.seed), np.prod(self._block)
                order = np.arange(len(steps.step_type))
                for block in np.resize(order, (-(-len(order) // size), *self._block)):
                    labels.add(rows(steps, block))
            yield self._batches(context, env, labels)

    def _batches(
        self, context: FeedContext, env: Environment, labels: ReplayTable
    ) -> Iterator[Batch]:
        assert context.expert is not None
        mixture = _MixturePolicy(context.agent.policy, context.expert, context.seed)
        collector = Collector(env, mixture, context.clock)
        steps_taken = context.steps
        env.reset()
        while True:
            mixture.mixing = self._initial_mixing * (1 - steps_taken / self._mixing_steps)
            rollout = collector.collect(self._block[1])
            steps_taken += count_steps(rollout)
            frames = tree.map_structure(lambda column: column[:, :-1], rollout)
            frames = mask_rewards(frames, context)._replace(action=stack_in_time(mixture.labels))
            with context.clock.measure("reverb"):
                labels.add(frames)
                sample = labels.sample(self._shape)
            yield Batch(sample.windows, count_steps(rollout), self._shape[0])


class _MixturePolicy(BatchedPyPolicy):
    """Queries the expert at every step, and takes its action with probability `mixing`."""

    def __init__(self, learner: TFPolicy, expert: Expert, seed: int) -> None:
        super().__init__(learner)
        self._learner, self._expert = as_py_policy(learner, seed), expert
        self._random = np.random.default_rng(seed)
        self.mixing = 0.0
        self.labels: list[Any] = []

    def update_weights(self) -> None:
        self._learner.update_weights()
        self.labels = []

    def peek(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """Does not query the expert, whose every answer has a cost."""
        return self._learner.action(time_step, policy_state)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._learner.action(time_step, policy_state)
        self.labels.append(self._expert(time_step))
        use_expert = self._random.random(len(time_step.step_type)) < self.mixing

        def mixed(own: np.ndarray, label: np.ndarray) -> np.ndarray:
            return np.where(use_expert, label.T, own.T).T.astype(own.dtype)

        return step._replace(action=tree.map_structure(mixed, step.action, self.labels[-1]))
