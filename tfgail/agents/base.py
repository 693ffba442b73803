"""What all of tfgail's agents share."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents import common
from tfgail.agents.cloning import CloningStart, cloning_loss
from tfgail.agents.expert import ExpertSteps
from tfgail.agents.inverse import InverseDynamics
from tfgail.core.demonstrations import Demonstrations, has_actions
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.networks.actor import Actor
from tfgail.policies.actor_policy import ActorPolicy

_DISTILLATION_STEPS = 5000


class _UnsupportedError(UserError, AttributeError):
    """Also an `AttributeError`, so that code which merely looks through attributes carries on."""


class Agent(TFAgent):
    """Turns `PPOLearner` away by the two attributes that it asks for first."""

    @property
    def update_normalizers_in_train(self) -> NoReturn:
        raise _UnsupportedError(
            "PPOLearner works out advantages before tfgail can give it rewards, and needs a stock "
            "PPO agent's private parts. Use tf_agents.train.Learner, or call agent.train."
        )

    _actor_net = update_normalizers_in_train


class ActorAgent(Agent):
    """An agent whose policy is an `Actor`, and which may have demonstrations to clone.

    Args:
        time_step_spec: A tensor spec.
        action_spec: A tensor spec.
        actors: The one behind `policy`, then any that share its encoder.
        collect_policy: Explores. None stands for `policy`.
        demonstrations: Fix the encoder's statistics, which otherwise follow the experience.
        bc_steps: Gradient steps of behavioural cloning that `initialize` takes.
        bc_weight: The weight of the cloning loss.
        infer_actions: Clones the guesses of `_inverse`, which the subclass must train, and leaves
            the BC start to the subclass too.
        greedy: Whether `policy` is.
        train_sequence_length: As `TFAgent` has it.
        train_step_counter: By default the agent's own.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actors: Sequence[Actor],
        collect_policy: TFPolicy | None,
        *,
        demonstrations: Demonstrations | None,
        bc_steps: int = 0,
        bc_weight: float = 0.0,
        infer_actions: bool = False,
        greedy: bool = True,
        train_sequence_length: int | None = None,
        train_step_counter: tf.Variable | None,
    ) -> None:
        check_integers(0, bc_steps=bc_steps)
        check_numbers(0, bc_weight=bc_weight)
        self._actors = list(actors)
        self._actor = actors[0]
        clones = bool(bc_steps or bc_weight)
        if clones and demonstrations is None:
            raise UserError(
                "bc_steps and bc_weight need demonstrations; give some, or set both to 0."
            )
        if clones and self._actor.memory_size:
            raise UserError(
                "A policy with memory has no BC start or BC term. Set bc_steps and bc_weight to 0, "
                "as from_scratch.gin does."
            )
        self._expert: ExpertSteps | None = None
        self._inverse: InverseDynamics | None = None
        if demonstrations is not None:
            infers = clones and infer_actions
            spec = action_spec if not infers and (clones or has_actions(demonstrations)) else None
            seen = time_step_spec.observation
            self._expert = ExpertSteps(demonstrations, seen, spec, paired=infers)
            self._actor.encoder.update(self._expert.all.observation)
            if infers:
                self._inverse = InverseDynamics(self._actor.encoder, action_spec, self._expert)
        self._bc_weight = bc_weight
        self._cloning_start = CloningStart(self._actor, bc_steps)
        self._random = common.RandomStream()
        policy = ActorPolicy(time_step_spec, action_spec, self._actor, greedy=greedy)
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            collect_policy or policy,
            train_sequence_length,
            train_step_counter=common.step_counter(train_step_counter),
        )

    def _initialize(self) -> None:
        if self._expert is not None and self._inverse is None:
            fresh = self._cloning_start.is_due
            self._cloning_start.run(self._expert, self._random)
            tf.cond(fresh, self._spread_actor, lambda: None)

    def _start_from(self, variables: Sequence[tf.Variable], episodes: Demonstrations) -> bool:
        """Takes on another policy in place of `initialize`; returns whether it was copied exactly.

        Its `variables` are copied if they fit and then give the actions in its `episodes`.
        Otherwise those actions are cloned.
        """
        steps = ExpertSteps(episodes, self.time_step_spec.observation, self.action_spec)
        own, theirs = (
            [v for v in group if not v.name.startswith(("log_std", "epsilon"))]
            for group in (self._actor.variables, variables)
        )
        copied = [v.shape for v in own] == [v.shape for v in theirs]
        if copied:
            before = [v.numpy() for v in own]
            common.assign(own, theirs)
            copied = bool(self._actor.memory_size) or self._agrees_with(steps)
            if not copied:
                common.assign(own, before)
        if not copied:
            if self._actor.memory_size:
                raise UserError("A policy with memory can start only from one of the same sizes.")
            self._actor.encoder.update(steps.all.observation)
            CloningStart(self._actor, _DISTILLATION_STEPS).run(steps, self._random)
        self._actor.encoder.normalizer.freeze()
        self._cloning_start.waive()
        self._spread_actor()
        return copied

    def _agrees_with(self, steps: ExpertSteps) -> bool:
        actions = self._actor.head.mode(self._actor(steps.all.observation))
        return bool(np.isclose(actions, steps.all.action, atol=1e-3).mean() > 0.999)

    def _spread_actor(self) -> None:
        """Hands the actor's new starting point to whatever else should share it."""
        for other in self._actors[1:]:
            common.assign(other.body.variables, self._actor.body.variables)

    def _expert_indices(self, shape: Any) -> tf.Tensor:
        return (
            self._random.indices(shape, self._expert.count)
            if self._expert
            else tf.zeros(shape, tf.int32)
        )

    def _bc_loss(self, actor: Actor, indices: tf.Tensor | None) -> tf.Tensor:
        """The cloning loss on the expert steps at `indices`, or on all; 0 if it has no weight."""
        if self._expert is None or not self._bc_weight:
            return tf.constant(0.0)
        return cloning_loss(
            actor, self._expert.all if indices is None else self._expert.take(indices)
        )
