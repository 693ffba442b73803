"""The policy of a network that emits actions itself, as RT-1's does."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.core.ends import MID
from tfgail.core.queue_options import QueueOptions
from tfgail.networks.planner import Planner
from tfgail.networks.preprocessor import Splitter, zeros_of
from tfgail.networks.transformer.network import RoboticsTransformer


class SequencePolicy(ActorPolicy):
    """TF-Agents' `ActorPolicy`, with the same arguments, and RT-1's protocol for training.

    The policy's state is the network's history, and a row's is cleared when its episode starts.
    A network that can only act on a batch of one, as RT-1's reference code, is given the rows of a
    larger batch one at a time.

    Args:
        time_step_spec: The environment's time step spec.
        action_spec: The environment's action spec.
        actor_network: A `Network` that returns actions and its next state, and that has the methods
            `set_actions` and `get_actor_loss`.
        policy_state_spec: The spec of the policy's state; by default the network's `state_spec`.
        info_spec: The spec of the policy's info, which is empty here.
        observation_normalizer: A `TensorNormalizer` to apply to observations, or None.
        clip: Whether actions are clipped to the bounds of `action_spec`.
        training: Whether the network is called in training mode.
        observation_and_action_constraint_splitter: Is only stored. To respect an action mask, give
            the splitter to `SequenceAgent`, which passes it to the network.
        name: The name of the `tf.Module`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor_network: Network,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        observation_normalizer: Any = None,
        clip: bool = True,
        training: bool = False,
        observation_and_action_constraint_splitter: Splitter | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network,
            policy_state_spec,
            info_spec,
            observation_normalizer,
            clip,
            training,
            observation_and_action_constraint_splitter,
            name,
        )
        self._acts_on_batches = True if self.planner is not None else None

    @property
    def planner(self) -> Planner | None:
        """What acts inside a `RoboticsTransformer`, or None for any other network."""
        network = self._actor_network
        is_ours = isinstance(network, RoboticsTransformer) and not self._observation_normalizer
        return network.planner if is_ours else None

    @property
    def queue_options(self) -> QueueOptions | None:
        """How its `planner` plays chunks, if it has one that does."""
        return self.planner.queue.options if self.planner and self.planner.queue else None

    def set_actions(self, actions: Any) -> None:
        """Gives the network its targets for the next call; None takes them away."""
        self._actor_network.set_actions(actions)

    def get_actor_loss(self) -> Any:
        """Returns the network's loss on the targets of its latest call."""
        return self._actor_network.get_actor_loss()

    def get_aux_info(self) -> Any:
        """Returns the network's metrics of its latest call, or an empty dict if it offers none."""
        return getattr(self._actor_network, "get_aux_info", dict)()

    def set_training(self, training: bool) -> None:
        """Sets whether the network is called in training mode."""
        self._training = training

    def greedy_step(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """Returns the network's action and next state, without resetting or clipping anything."""
        return self._action(time_step, policy_state)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        inputs = time_step.observation, time_step.step_type, policy_state
        shape = tf.convert_to_tensor(time_step.step_type).shape
        if shape.rank == 1 and shape[0] != 1:
            if self._acts_on_batches is None:
                with tf.init_scope():
                    self._acts_on_batches = self._batch_equals_rows()
            if not self._acts_on_batches:
                return PolicyStep(*self._row_by_row(*inputs))
        return PolicyStep(*self._apply_actor_network(*inputs))

    def _row_by_row(self, observation: Any, step_type: Any, state: Any) -> tuple[Any, Any]:
        result_spec = self.action_spec, self.policy_state_spec
        leaves, inputs = tf.nest.flatten(result_spec), (observation, step_type, state)

        def act(row: list[tf.Tensor]) -> list[tf.Tensor]:
            batch = tf.nest.pack_sequence_as(inputs, [x[None] for x in row])
            results = zip(tf.nest.flatten(self._apply_actor_network(*batch)), leaves, strict=True)
            return [tf.cast(tf.reshape(x, leaf.shape), leaf.dtype) for x, leaf in results]

        results = tf.map_fn(
            act,
            [tf.convert_to_tensor(x) for x in tf.nest.flatten(inputs)],
            fn_output_signature=[tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in leaves],
        )
        return tf.nest.pack_sequence_as(result_spec, results)

    def _batch_equals_rows(self) -> bool:
        """Returns whether two rows at different points of their episodes act as they do alone."""
        spec = (
            self.time_step_spec.observation,
            self.time_step_spec.step_type,
            self.policy_state_spec,
        )
        signature = [tensor_spec.add_outer_dims_nest(_unnamed(spec), [None])]
        observation = tf.nest.map_structure(_two_rows, spec[0])
        step_type, empty = tf.fill([2], MID), self.get_initial_state(2)
        by_row = tf.function(lambda x: self._row_by_row(*x), autograph=False)
        try:
            _, advanced = by_row((observation, step_type, empty))
            state = tf.nest.map_structure(lambda x, y: tf.stack([x[0], y[1]]), advanced, empty)
            wanted = by_row((observation, step_type, state))
        # A network that cannot run in a loop is given whole batches, and reports its own errors.
        except Exception:
            return True
        try:
            batched = tf.function(
                lambda x: self._apply_actor_network(*x), signature, autograph=False
            )
            found = batched((observation, step_type, state))
        # A network that needs a batch of one can raise anything.
        except Exception:
            return False
        pairs = zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True)
        return all(x.shape == y.shape and np.allclose(x, y, 1e-3, 1e-3) for x, y in pairs)


def _unnamed(spec: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype), spec)


def _two_rows(spec: Any) -> tf.Tensor:
    """Returns a batch of two values within the bounds, which differ unless they are text."""
    if specs.is_text(spec):
        return zeros_of(spec, 2)
    rows = [np.clip(np.full(spec.shape, value), *specs.bounds(spec)) for value in (0, 1)]
    return tf.cast(np.stack(rows), spec.dtype)
