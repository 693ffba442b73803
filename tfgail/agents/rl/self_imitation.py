"""Improves a flow policy from a flag of success."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import Agent
from tfgail.agents.cloning.learner import CloningLearner, LearnerConfig, Losses
from tfgail.agents.gradient_updater import GradientUpdater, adam
from tfgail.agents.random_stream import RandomStream
from tfgail.agents.rl.plan_residual import PlanResidual
from tfgail.agents.rl.success_replay import SuccessReplay, in_blocks, repeat
from tfgail.agents.whole_episodes import padded, with_success_paid
from tfgail.core.demonstrations import Demonstrations, has_actions
from tfgail.core.errors import LOGGER, UserError, check_integers, check_numbers
from tfgail.core.queue_options import QueueOptions
from tfgail.core.traits import Traits
from tfgail.data.conform import conform_to_specs
from tfgail.networks.actor import Actor
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import build_actor
from tfgail.networks.heads.selecting_flow import SelectingFlowHead, zero_network
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import zeros_of
from tfgail.networks.registry import FLOW_HEADS
from tfgail.ops import success
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import Sampling
from tfgail.storage import names

_BATCH_SIZE = 256
# Learning waits for this many new episodes, and at first for twice as many and some successes.
_ROUND_EPISODES, _MIN_SUCCESSES = 32, 8
_STEPS_PER_TARGET = 400
_VALUE_LAMBDA, _CHUNK_LAMBDA = 0.9, 0.7
# The flow imitates the demonstrations and this many of the newest frames.
_IMITATED_FRAMES = 100_000
_WEIGHT_DECAY, _WARMUP_STEPS = 0.1, 20
# The rate of success is that of this many episodes, so it is good to about 4 points.
_RATED_EPISODES = 192
# The failures that self-imitation may still have fall from a half to this, as its episodes grow.
_ALLOWED_FAILURES = 1 / 3
_MIN_VALUE = 1e-4


class SelfImitationLossInfo(NamedTuple):
    """The last losses of a call, or 0 if it only stored, and its episodes' rate of success."""

    critic_loss: tf.Tensor
    flow_loss: tf.Tensor
    success: tf.Tensor


def can_self_imitate(config: ActorConfig | None, queue: QueueOptions | None) -> bool:
    """Returns whether it is a flow policy that plays its plans as they were demonstrated."""
    return bool(
        config
        and config.head.name in FLOW_HEADS
        and (config.encoder.name == "history" or config.is_mlp)
        and not config.memory_size
        and not (queue and (queue.delay or queue.speed != 1))
    )


class SelfImitationAgent(Agent):
    """Learns the discounted chance of success, and improves a flow policy by it in two ways.

    The policy proposes several plans and plays the one that a critic values most. The flow itself
    imitates those chunks of its past episodes that raised the chance most (Oh et al. 2018).

    Both stay within what the flow proposes. If the policy goes on failing often, the flow is
    frozen, and an actor-critic learns a residual on its plans instead.

    `train` takes a `Trajectory` of shape [B, T] from `collect_policy`, best with a whole episode
    in each row. An episode must end at its first success, whose step alone has a positive reward.
    The agent keeps its own replay, and learns from it after every 32 episodes.

    Args:
        time_step_spec: The environment's time step spec.
        action_spec: The environment's action spec.
        clone: A `FlowAgent`'s `policy`. It is copied, and stays as it is.
        demonstrations: Join the replay for good. One that is not marked as a success or a failure
            counts as cut short, so the critic judges its steps.
        proposals: The number of plans that the policy compares.
        proposal_temperature: The standard deviation of the noise that they start from.
        imitated_fraction: The best fraction of the chunks, which the flow imitates.
        critic_layers: The widths of the hidden layers of the critic and of the value network.
        critic_updates: The critics' gradient steps for each episode.
        flow_updates: The flow's gradient steps for each episode. With 0 it stays the clone's.
        residual_after: The number of episodes after which a policy that fails in half of them gets
            a residual, or None for never. After half as many again, a third is enough.
        residual_updates: The residual's gradient steps for each episode.
        learning_rate: The flow's peak rate, which falls along a cosine in each round.
        critic_learning_rate: The same for the critics.
        discount_factor: By default it is 1 - 3 / T, and at least 0.99, or 0.9 for the residual.
        capacity: The number of steps that the replay keeps.
        train_step_counter: The variable that counts calls of `train`; by default a new one.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        clone: TFPolicy,
        demonstrations: Demonstrations | None = None,
        proposals: int = 16,
        proposal_temperature: float = 0.75,
        imitated_fraction: float = 0.3,
        critic_layers: Sequence[int] = (128, 128, 128),
        critic_updates: int = 12,
        flow_updates: int = 5,
        residual_after: int | None = 384,
        residual_updates: int = 16,
        learning_rate: float = 4e-4,
        critic_learning_rate: float = 1e-3,
        discount_factor: float | None = None,
        capacity: int = 400_000,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        check_integers(1, critic_updates=critic_updates, residual_updates=residual_updates)
        check_integers(0, flow_updates=flow_updates, residual_after=residual_after or 0)
        check_integers(1000, capacity=capacity)
        check_numbers(0, learning_rate=learning_rate, critic_learning_rate=critic_learning_rate)
        check_numbers(0.01, 1, imitated_fraction=imitated_fraction)
        check_numbers(0, 1, discount_factor=discount_factor or 0)
        actor = _selecting_copy(
            clone,
            proposals=proposals,
            proposal_temperature=proposal_temperature,
            critic_layers=critic_layers,
        )
        head = actor.head
        assert isinstance(head, SelectingFlowHead)
        time_step_spec = tensor_spec.from_spec(time_step_spec)
        policy = ActingPolicy(time_step_spec, actor)
        super().__init__(
            time_step_spec,
            policy.action_spec,
            policy,
            ActingPolicy(time_step_spec, actor, Sampling()),
            None,
            train_step_counter=common.step_counter(train_step_counter),
        )
        self._head, self._random = head, RandomStream()
        self._shown = lambda: _usable(demonstrations, time_step_spec.observation, action_spec)
        self._gamma, self._fraction = discount_factor, imitated_fraction
        self._critic_updates, self._flow_updates = critic_updates, flow_updates
        example = head.condition(tf.zeros([1, head.size]), zeros_of(actor.preprocessor.spec, 1))
        self._replay = SuccessReplay(actor, example.shape[1], capacity)
        self._waiting = tf.Variable(0, trainable=False, name="waiting")
        self._played = tf.Variable(0, trainable=False, name="played")
        self._residual = PlanResidual(head, self._replay, self._random)
        self._residual_after, self._residual_updates = residual_after, residual_updates
        self._value = zero_network(head.features.size, critic_layers)
        self._rates = _RoundDecay(critic_learning_rate), _RoundDecay(learning_rate)
        critics = [self._value.parameters, head.critic.parameters]
        self._critic_updater = GradientUpdater(adam(self._rates[0]), critics)
        self._flow_learner = CloningLearner(
            lambda batch, *_: Losses(tf.reduce_mean(head.plan_loss(*batch))),
            head.flow_variables,
            LearnerConfig(schedule=self._rates[1], weight_decay=_WEIGHT_DECAY),
        )

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        return Traits(data="on_policy", learns_from_reward=True)

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {
            "random": self._random,
            "replay": self._replay,
            "waiting": self._waiting,
            "played": self._played,
            "value": self._value,
            "residual": self._residual,
            "critic_optimizer": self._critic_updater.optimizer,
            "flow_optimizer": self._flow_learner.optimizer,
        }

    def _initialize(self) -> None:
        """Puts the demonstrations into the replay, up to half of it."""
        replay, add = self._replay, tf.function(self._replay.add, autograph=False)
        episodes = self._shown()
        for episode in episodes:
            if tf.size(replay.frames.outcome) + len(episode) >= replay.capacity // 2:
                break
            add(padded([episode], max(map(len, episodes))))
        replay.demonstrated.assign(tf.size(replay.frames.outcome))

    def _update(self, experience: Trajectory, weights: Any) -> LossInfo:
        common.check_time_axis(self, experience)
        if weights is not None:
            raise UserError(
                "SelfImitationAgent weighs its experience itself, and takes no weights."
            )
        gamma, residual_gamma = (
            self._gamma or max(least, 1 - 3 / (experience.step_type.shape[1] or 1))
            for least in (0.99, 0.9)
        )
        added, outcomes = self._replay.add(experience), self._replay.frames.outcome
        episodes = _count(added.steps_left == 0)
        waiting = self._waiting.assign_add(episodes)
        self._played.assign_add(episodes)
        has_residual = self._head.uses_residual > 0
        is_first = ~has_residual & (self._critic_updater.optimizer.iterations == 0)
        is_due = waiting >= _ROUND_EPISODES * tf.where(is_first, 2, 1)
        is_due &= _count(outcomes > 0) >= _MIN_SUCCESSES
        # The features that the residual reads are fitted in the first round.
        is_residual = has_residual | (~is_first & self._has_stalled())
        tf.cond(is_residual, lambda: self._residual.keep_up(added.output), lambda: None)
        critic_loss, flow_loss = tf.switch_case(
            tf.where(is_due, tf.where(is_residual, 2, 1), 0),
            [
                lambda: (tf.zeros(()), tf.zeros(())),
                lambda: self._learn(gamma, is_first),
                lambda: (self._learn_residual(residual_gamma), tf.zeros(())),
            ],
        )
        self.train_step_counter.assign_add(1)
        rate = tf.cast(_count(added.outcome > 0) / tf.maximum(episodes, 1), tf.float32)
        return LossInfo(
            critic_loss + flow_loss, SelfImitationLossInfo(critic_loss, flow_loss, rate)
        )

    def _has_stalled(self) -> tf.Tensor:
        """Returns whether self-imitation has had its chance, and too few episodes succeed."""
        if self._residual_after is None:
            return tf.constant(False)
        frames, own = self._replay.frames, slice(self._replay.demonstrated, None)
        outcomes = tf.boolean_mask(frames.outcome[own], frames.steps_left[own] == 0)
        recent = outcomes[-_RATED_EPISODES:]
        played = tf.cast(self._played, tf.float32)
        allowed = tf.maximum(0.5 * self._residual_after / played, _ALLOWED_FAILURES)
        failures = tf.reduce_mean(tf.cast(recent <= 0, tf.float32))
        return (played >= self._residual_after) & (failures > allowed)

    def _learn_residual(self, gamma: float) -> tf.Tensor:
        steps = self._residual_updates * self._waiting
        self._waiting.assign(0)
        return self._residual.learn(gamma, steps)

    def _learn(self, gamma: float, is_first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frames, features, episodes = self._replay.frames, self._head.features, self._waiting + 0
        self._waiting.assign(0)
        tf.cond(
            features.is_fitted == 0,
            lambda: features.fit(frames.output, tf.boolean_mask(frames.output, frames.outcome > 0)),
            lambda: None,
        )
        # A new critic has more to learn, and its first targets are whole returns.
        steps = self._critic_updates * episodes * tf.where(is_first, 3, 1)
        passes = (steps + _STEPS_PER_TARGET - 1) // _STEPS_PER_TARGET
        self._rates[0].restart(self._critic_updater.optimizer.iterations, steps)

        def fit(index: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            is_whole = is_first & (index < passes // 3)
            return index + 1, *self._fit_critics(gamma, is_whole, steps // passes)

        _, critic_loss, advantages = tf.while_loop(
            lambda index, *_: index < passes,
            fit,
            (tf.constant(0), tf.zeros(()), tf.zeros([0])),
            shape_invariants=tuple(map(tf.TensorShape, ([], [], [None]))),
        )
        return critic_loss, self._imitate(advantages, self._flow_updates * episodes)

    def _fit_critics(
        self, gamma: float, is_whole: tf.Tensor, steps: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the last loss, and the log of the factor by which each chunk raised the value."""
        head, replay, left = self._head, self._replay, self._replay.frames.steps_left + 0
        values, played = self._values(), head.queue_options.chunk_steps
        # Guesses would take long to fall in states that are stuck, so time limits count at first.
        is_own_end = (left == 0) & (tf.range(tf.size(left)) >= replay.demonstrated)
        values = tf.where(is_whole & is_own_end, tf.nn.relu(replay.frames.outcome), values)
        of_states, of_chunks = (
            success.chunk_returns(values, left, gamma, tf.where(is_whole, 1.0, mixing), taken)
            for mixing, taken in ((_VALUE_LAMBDA, 1), (_CHUNK_LAMBDA, played))
        )

        def step(output: Any, plans: Any, *targets: tf.Tensor) -> tf.Tensor:
            def objective() -> tuple[tf.Tensor, tf.Tensor]:
                logits = self._value(head.features(output))[:, 0], head.logits(output, plans)
                errors = tf.nn.sigmoid_cross_entropy_with_logits(
                    tf.stack(targets), tf.stack(logits) + success.PRIOR_LOGIT
                )
                return 2 * (tf.reduce_mean(errors),)

            return self._critic_updater.step(objective)

        def batch(rows: tf.Tensor) -> tuple[Any, ...]:
            return *replay.chunks(rows)[:2], tf.gather(of_states, rows), tf.gather(of_chunks, rows)

        loss = self._repeat(step, batch, left > 0, steps)
        return loss, tf.math.log((of_chunks + _MIN_VALUE) / (values + _MIN_VALUE))

    def _imitate(self, advantages: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        replay, learner, count = self._replay, self._flow_learner, tf.size(advantages)
        is_step, rows = replay.frames.steps_left > 0, tf.range(count)
        is_recent = is_step & (rows >= count - _IMITATED_FRAMES)
        ranked = tf.sort(tf.boolean_mask(advantages, is_recent))
        worse = tf.cast((1 - self._fraction) * tf.cast(tf.size(ranked), tf.float32), tf.int32)
        is_good, is_shown = advantages >= ranked[worse], is_step & (rows < replay.demonstrated)
        succeeds = tf.gather(replay.frames.outcome, rows + replay.frames.steps_left) > 0
        self._rates[1].restart(learner.optimizer.iterations, steps)
        return self._repeat(
            lambda *batch: learner.step(batch, None).loss,
            lambda rows: (*replay.chunks(rows), self._random.seed()),
            (is_recent & is_good) | (is_shown & (is_good | succeeds)),
            steps,
        )

    def _values(self) -> tf.Tensor:
        """Returns each frame's outcome if it has one, and otherwise the value network's guess."""
        frames = self._replay.frames
        logits = in_blocks(lambda x: self._value(self._head.features(x)), frames.output)
        guesses = tf.sigmoid(logits[:, 0] + success.PRIOR_LOGIT)
        return tf.where(frames.outcome < 0, guesses, frames.outcome)

    def _repeat(
        self, step: Callable[..., Any], batch: Callable[..., Any], among: tf.Tensor, steps: Any
    ) -> tf.Tensor:
        """Steps on batches of the marked frames."""
        rows = tf.cast(tf.where(among)[:, 0], tf.int32)

        def drawn() -> Any:
            return batch(tf.gather(rows, self._random.indices([_BATCH_SIZE], tf.size(rows))))

        return repeat(step, drawn, steps)


class _RoundDecay(tf.keras.optimizers.schedules.LearningRateSchedule):
    """Falls along a cosine within each round, so that the policy always acts on settled weights."""

    def __init__(self, rate: float) -> None:
        self._rate, self._span = rate, tf.Variable([0.0, 1.0], trainable=False)

    def restart(self, step: tf.Tensor, steps: tf.Tensor) -> None:
        self._span.assign([tf.cast(x, tf.float32) for x in (step, steps)])

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        taken = tf.cast(step, tf.float32) - self._span[0]
        warmup = tf.minimum((taken + 1) / _WARMUP_STEPS, 1.0)
        return self._rate * warmup * (1 + tf.cos(math.pi * taken / self._span[1])) / 2


def _selecting_copy(clone: Any, **options: Any) -> Actor:
    """Returns the clone's actor with a `SelectingFlowHead`, which acts as the clone does."""
    actor = clone.actor if isinstance(clone, ActingPolicy) else None
    if actor is None or not can_self_imitate(actor.config, clone.queue_options):
        raise UserError(
            "SelfImitationAgent takes a flow policy without a delay or a speed as its clone, such "
            "as a FlowAgent's agent.policy. FineTuningAgent takes any other."
        )
    config, acting = actor.config, clone.acting._asdict()
    if config.projection is None and (history := actor.encoder.max_history):
        options |= {"history": history, "frame_size": actor.encoder.state_spec["frames"].shape[1]}
    # A policy that has been through this before keeps its critic.
    head = Part("selecting_flow", **options | config.head.options | acting)
    copy = build_actor(dataclasses.replace(config, head=head))
    weights, own = names.values_of(names.named_variables(actor)), names.named_variables(copy)
    names.assign_by_name({name: own[name] for name in weights}, weights)
    return copy


def _usable(demonstrations: Demonstrations | None, observation_spec: Any, action_spec: Any) -> Any:
    """Returns the episodes that have successive steps with their actions."""
    if demonstrations is None:
        return []
    episodes = []
    if has_actions(demonstrations):
        specs = tensor_spec.to_array_spec((observation_spec, action_spec))
        conformed = conform_to_specs(demonstrations, *specs).episodes
        episodes = [with_success_paid(x) for x in conformed if x.stride == 1 and len(x) > 1]
    if not episodes:
        LOGGER.info("The demonstrations hold no successive actions, so they are not learned from.")
    return episodes


def _count(marked: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(marked, dtype=tf.int32)
