"""Adversarial inverse reinforcement learning (Fu et al. 2018)."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.networks.network import Network
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import restart

from tfgail.agents.gail import GAILAgent
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, chosen
from tfgail.networks.discriminator import Reads, ShapedDiscriminator
from tfgail.networks.encoder import Encoder, Preprocessing
from tfgail.networks.mlp import MLP
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.policies.export import export_function


class AIRLAgent(GAILAgent):
    """GAIL with a discriminator built round a reward function, which can be exported.

    The generator is given the logit: the shaped reward less the action's log-probability. So it
    needs a collect policy that has a distribution and no memory, as PPO, A2C and REINFORCE have.

    Args:
        generator: A reinforcement learner.
        demonstrations: The expert's episodes, with their actions.
        reward_inputs: What the learned reward reads: "state_action" or "state".

    The other arguments mean what they do for `GAILAgent`.
    """

    def __init__(
        self,
        generator: TFAgent | None = None,
        demonstrations: Demonstrations | None = None,
        *,
        reward_inputs: str = "state_action",
        absorbing_states: bool = True,
        observation_fn: Callable[[Any], Any] | None = None,
        discriminator_layers: Sequence[int] = (64, 64),
        discriminator_activation: str = "tanh",
        discriminator_learning_rate: float = 3e-3,
        discriminator_batch_size: int = 512,
        discriminator_updates: int | None = None,
        gradient_penalty: float = 0.1,
        gradient_clipping: float | None = 10.0,
    ) -> None:
        super().__init__(
            generator,
            demonstrations,
            reward="logit",
            absorbing_states=absorbing_states,
            discriminator_inputs=chosen("reward_inputs", reward_inputs, ("state_action", "state")),
            observation_fn=observation_fn,
            discriminator_layers=discriminator_layers,
            discriminator_activation=discriminator_activation,
            discriminator_learning_rate=discriminator_learning_rate,
            discriminator_batch_size=discriminator_batch_size,
            discriminator_updates=discriminator_updates,
            gradient_penalty=gradient_penalty,
            gradient_clipping=gradient_clipping,
        )

    def export_reward(self, path: str | os.PathLike[str]) -> None:
        """Writes the learned reward, without its shaping, as a SavedModel for plain TensorFlow.

        Its `serving_default` takes the observation as a policy does, and `action` unless the reward
        reads states alone. It returns `reward`, [B].
        """
        shaped = self._adversary.discriminator
        assert isinstance(shaped, ShapedDiscriminator)
        inputs = {"observation": self.time_step_spec.observation}
        inputs |= {"action": self.action_spec} if shaped.reward_reads_action else {}
        export_function(shaped.reward, shaped, inputs, "reward", path)

    def _make_discriminator(
        self,
        encoder: Encoder,
        action_spec: Any,
        reads: Reads,
        make_mlp: Callable[[int], MLP],
        network: Network | None,
    ) -> ShapedDiscriminator:
        policy = self._generator.collect_policy
        log_probability = functools.partial(_log_probability, policy)
        specs = policy.time_step_spec.observation, action_spec
        try:
            log_probability(
                *tf.nest.map_structure(lambda s: tf.zeros([1, *s.shape], s.dtype), specs)
            )
        except NotImplementedError:
            raise UserError(
                f"AIRL needs the probability of an action, which {type(self._generator).__name__} "
                "does not give here. Use PPO, A2C or REINFORCE without memory, or use GAIL."
            ) from None
        return ShapedDiscriminator(
            encoder,
            action_spec,
            make_mlp,
            reward_reads_action=reads.action,
            gamma=self._discount_factor,
            log_probability=log_probability,
        )


def _log_probability(policy: TFPolicy, observation: Any, action: tf.Tensor) -> tf.Tensor:
    if tf.nest.flatten(policy.policy_state_spec):
        raise NotImplementedError
    if isinstance(policy, ActorPolicy) and policy.info_spec:
        return policy.info(observation, action)["log_probability"]
    merge = Preprocessing((policy.time_step_spec.observation, policy.action_spec), None)
    observation, action = merge((observation, action))
    rows = tf.shape(action)[0]
    distribution = policy.distribution(restart(observation, rows)).action
    return tf.reduce_sum(tf.reshape(distribution.log_prob(action), [rows, -1]), -1)
