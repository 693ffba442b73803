"""Behavioural cloning."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents.arguments import documented
from tfgail.agents.cloning import schedules
from tfgail.agents.cloning.agent import CloningAgent
from tfgail.agents.cloning.learner import LearnerConfig
from tfgail.agents.cloning.targets import find_anchors
from tfgail.agents.description import actor_builder, task_features
from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, require_actions
from tfgail.core.errors import LOGGER, UserError, check_integers, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.data.conform import conform_to_specs
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory, HeadFactory
from tfgail.networks.heads.relative import Anchor
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Preprocessor, Splitter

_INITIAL_STD = 0.5
# That of gail_ppo.gin while it clones.
_FITTING_STD = 0.3


@documented
class BCAgent(CloningAgent):
    """Maximises the likelihood of the expert's actions.

    `train` takes one gradient step on a `Trajectory` of shape [B] or [B, T]. The loss is the
    weighted mean, over real steps, of the negative log-likelihood. With memory, `train` takes
    [B, T] only, and starts each row from an empty memory.

    `policy` is greedy. `collect_policy` samples, and its `distribution` is the learned one.

    Args:
        demonstrations: The expert's episodes, which fix the statistics that standardise
            observations. Without them, the statistics follow the batches that `train` is given.
        mixture_components: Above 1, continuous actions follow a mixture of this many Gaussians.
        sequence_length: With memory, the T that a feed should give.
        learning_rate: The initial rate of the default optimiser, Adam: by default 3e-3, or 1e-3
            with images. It falls to a half after 2,000 steps, a third after 4,000, and so on.
        encoder: A subclass of `tfgail.Encoder`, or a function that makes one from the features'
            specs. By default images pass through convolutions, and text is a bag of words.
        weight_prior: Whether the built-in network learns continuous actions as in the BC start of
            the adversarial presets, under a Gaussian prior on its weights. That smooths the policy
            where demonstrations are few, and needs `demonstrations`.
        relative_actions: Whether the built-in head learns position targets as offsets from the
            numbers of the state that follow them in the `demonstrations`.
        state_noise: The standard deviation of the noise that training adds to standardised numbers.
        augmentation: Training shifts images by up to this fraction of their size, and changes their
            brightness by up to this fraction.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        actor_layers: Sequence[int] = (64, 64),
        mixture_components: int = 1,
        memory_size: int = 0,
        sequence_length: int = 32,
        learning_rate: float | None = None,
        optimizer: Any = None,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
        encoder: EncoderFactory | None = None,
        head: HeadFactory | None = None,
        actor_network: Any = None,
        observation_fn: Callable[[Any], Any] | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        weight_prior: bool = False,
        relative_actions: bool = False,
        state_noise: float = 0.0,
        augmentation: float = 0.0,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
    ) -> None:
        check_numbers(0, learning_rate=learning_rate or 0, state_noise=state_noise)
        check_integers(1, mixture_components=mixture_components, sequence_length=sequence_length)
        if demonstrations is not None:
            require_actions(demonstrations)
        elif weight_prior and actor_config is None:
            raise UserError("weight_prior needs demonstrations, whose number of steps weighs it.")
        if actor_network is not None and (state_noise or augmentation):
            raise UserError(
                "An actor_network is given the observations as they are, so state_noise and "
                "augmentation cannot be set beside it."
            )
        weight_prior = weight_prior and actor_network is None and mixture_components == 1
        features = task_features(
            time_step_spec, action_spec, demonstrations, features, actor_config
        )
        if mixture_components > 1:
            if head or actor_network:
                raise UserError("mixture_components cannot be set beside head or actor_network.")
            if not any(map(specs.is_continuous, tf.nest.flatten(features.action_spec))):
                raise UserError("A mixture of Gaussians needs continuous actions.")
        splitter = observation_and_action_constraint_splitter
        usual = usual_head(mixture_components, weight_prior)
        if (
            relative_actions
            and demonstrations is not None
            and not (head or actor_network or actor_config)
        ):
            demonstrations = conform_to_specs(
                demonstrations, features.observation_spec, features.action_spec
            )
            numbers = Preprocessor(
                features.observation, observation_fn, splitter, standardize=False
            )
            usual = _relative_head(
                find_anchors(demonstrations, numbers, features.action_spec), usual
            )
        actor = actor_builder(
            actor_config,
            features,
            head=head or usual,
            encoder=encoder or Part("convolutional"),
            projection=Part("mlp", layers=actor_layers),
            memory_size=memory_size,
            network=actor_network,
            observation_fn=observation_fn,
            splitter=splitter,
        ).actor()
        history = (actor.encoder.max_history or sequence_length) if actor.is_recurrent else 0
        frames = max(history, 1) + actor.lookahead if history or actor.lookahead else None
        super().__init__(time_step_spec, actor, demonstrations, frames, train_step_counter)
        if learning_rate is None:
            learning_rate = 1e-3 if actor.preprocessor.spec.images else 3e-3
        update = LearnerConfig(
            schedule=schedules.inverse_time(learning_rate),
            optimizer=optimizer,
            gradient_clipping=gradient_clipping,
            prior_steps=demonstrations.num_steps if demonstrations and weight_prior else 0,
        )
        self._learn_with(
            update, state_noise=state_noise, augmentation=augmentation, pulses=self._cloning.pulses
        )


def _relative_head(anchors: Sequence[Anchor], offsets: Part) -> Part:
    """Returns a head for the position targets, or `offsets` itself if there are none."""
    if not anchors:
        return offsets
    LOGGER.info(
        "%d of the action's numbers are learned relative to the state. "
        "tfgail.BCAgent.relative_actions = False learns them as they are.",
        len(anchors),
    )
    return Part("relative", anchors=anchors, offsets=offsets)


def usual_head(components: int, weight_prior: bool) -> Part:
    """Returns the head with which continuous actions are cloned."""
    if components > 1:
        return Part("mixture", components=components)
    prior = {"fitting_std": _FITTING_STD} if weight_prior else {}
    return Part("normal", initial_std=_INITIAL_STD, **prior)
