"""The Robotics Transformer as a TF-Agents `Network`, with RT-1's protocol for training."""

import functools
import types
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.networks.network import Network

from tfgail.core import chunking, ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.augmentation import Augmentation
from tfgail.networks.builder import HeadFactory, build_actor
from tfgail.networks.instructions import read_instruction
from tfgail.networks.layers import static_shape
from tfgail.networks.parts import Part
from tfgail.networks.planner import Planner
from tfgail.networks.preprocessor import Splitter
from tfgail.networks.transformer.action_tokens import bin_ranges
from tfgail.storage.names import StoredByName


class RoboticsTransformer(StoredByName, Network):
    """Reads a history of images, numbers and an instruction, and predicts actions as tokens.

    Given [B] observations it acts: it encodes the new frame only, and keeps the earlier frames'
    tokens in its state. Given [B, T] it returns the actions of every frame, and after `set_actions`
    computes their loss. The defaults are a size that trains on a CPU; rt1_paper.gin has RT-1's.

    Args:
        input_tensor_spec: Any nest of images, numbers and at most one instruction.
        output_tensor_spec: Any nest of discrete and continuous actions.
        policy_info_spec: Is ignored; RT-1's protocol passes it.
        train_step_counter: Seeds the dropout and augmentation of each step.
        time_sequence_length: The number of frames of history, the present one included.
        demonstrations: Give the vocabulary, the statistics that standardise numbers, and the
            actions' quantiles. They must conform to the specs.
        instruction: The key of the instruction. By default it is the text, or else the key with
            "embedding" in it.
        vocabulary: Words or sentences to use in place of the demonstrations' words.
        image_encoder: "small", or "EfficientNetB0" to "EfficientNetB7".
        image_weights: A file of Keras' weights for that EfficientNet, without its top.
        image_size: The longer side that images are resized to. By default it is at most 96 for the
            small encoder, and 300 for an EfficientNet.
        image_channels: The number of channels in the small image encoder.
        image_blocks: The number of residual blocks in the small image encoder.
        image_tokens: The number of tokens that TokenLearner makes of each image.
        width: The width of each token's embedding.
        layers: The number of transformer blocks.
        heads: The number of attention heads, which must divide `width`.
        hidden: The width of each block's feed-forward layer.
        dropout: The fraction of the transformer's activations that training drops.
        state_noise: The standard deviation of the noise that training adds to standardised numbers.
        augmentation: Training shifts a window's images by up to this fraction of their size, and
            changes their brightness by up to this fraction.
        bins: The number of bins for each continuous number of the action.
        bin_mixtures: If given, the bins' probabilities come from a mixture of this many logistic
            distributions, which needs far less data than a logit for each bin.
        action_quantile: If given, the bins span the demonstrations' actions from this quantile to
            its opposite, and not the spec's bounds.
        chunk_size: The number of actions predicted at once. None takes it from how slowly the
            demonstrations' actions change.
        chunk_steps: How many of them are taken before the next prediction; by default, all.
        observation_and_action_constraint_splitter: Maps an observation to the network's input and
            the mask of legal actions, as in TF-Agents. It needs a `chunk_size` of 1.
        head: A subclass of `tfgail.Head` such as `tfgail.FlowHead`, or a function that makes one
            from the action spec. Its own settings replace those from `bins` to `chunk_steps`.
        features: What each array of the specs is. By default that is decided from the specs and
            the demonstrations.
        actor_config: A stored description of the network, which replaces all of its settings.

    Attributes:
        actor: The preprocessor, encoder and head that it is made of.
        planner: Acts with `actor`, and plays its chunks.
        lookahead: The number of frames after the history whose actions the loss needs.
    """

    def __init__(
        self,
        input_tensor_spec: Any,
        output_tensor_spec: Any,
        policy_info_spec: Any = (),
        train_step_counter: tf.Variable | None = None,
        time_sequence_length: int = 6,
        *,
        demonstrations: Demonstrations | None = None,
        instruction: str | None = None,
        vocabulary: Sequence[str] | None = None,
        image_encoder: str = "small",
        image_weights: str | None = None,
        image_size: int | None = None,
        image_channels: int = 48,
        image_blocks: int = 2,
        image_tokens: int = 4,
        width: int = 64,
        layers: int = 2,
        heads: int = 4,
        hidden: int = 256,
        dropout: float = 0.0,
        state_noise: float = 0.0,
        augmentation: float = 0.0,
        bins: int = 256,
        bin_mixtures: int | None = None,
        action_quantile: float | None = None,
        chunk_size: int | None = 1,
        chunk_steps: int | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        head: HeadFactory | None = None,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
    ) -> None:
        if chunk_size is None:
            chunk_size = chunking.chunk_size(demonstrations) if demonstrations else 1
            chunk_size = max(chunk_size, chunk_steps or 1)
        optional = {
            "image_size": image_size,
            "bin_mixtures": bin_mixtures,
            "chunk_steps": chunk_steps,
        }
        check_integers(
            1,
            time_sequence_length=time_sequence_length,
            image_channels=image_channels,
            image_blocks=image_blocks,
            image_tokens=image_tokens,
            width=width,
            layers=layers,
            heads=heads,
            hidden=hidden,
            bins=bins,
            chunk_size=chunk_size,
            **{name: value for name, value in optional.items() if value is not None},
        )
        check_numbers(0, 0.9, dropout=dropout, augmentation=augmentation)
        check_numbers(0, state_noise=state_noise)
        check_numbers(0, 0.49, action_quantile=action_quantile or 0)
        if width % heads:
            raise UserError(f"width must be a multiple of heads, and {width} is not of {heads}.")
        if (chunk_steps or 1) > chunk_size:
            raise UserError(f"chunk_steps must be at most chunk_size, which is {chunk_size}.")
        splitter = observation_and_action_constraint_splitter
        if actor_config is None:
            features = features or TaskFeatures.of(
                input_tensor_spec, output_tensor_spec, demonstrations
            )
            place, words, needs_statistics = read_instruction(
                features.observation, splitter, instruction, vocabulary, demonstrations
            )
            backbone = Part(
                "tokens",
                encoder=image_encoder,
                image_size=image_size,
                image_weights=image_weights and str(image_weights),
                channels=image_channels,
                blocks=image_blocks,
                tokens=image_tokens,
                width=width,
            )
            encoder = Part(
                "transformer",
                backbone=backbone,
                vocabulary=words,
                frames=time_sequence_length,
                width=width,
                layers=layers,
                heads=heads,
                hidden=hidden,
                dropout=dropout,
                state_noise=state_noise,
                jitter=augmentation,
            )
            tokens = head or Part(
                "bins",
                ranges=bin_ranges(features.action_spec, demonstrations, action_quantile),
                bins=bins,
                mixtures=bin_mixtures,
                chunk_size=chunk_size,
                chunk_steps=chunk_steps,
            )
            actor_config = ActorConfig(
                features,
                tokens,
                encoder,
                Part("tokens"),
                splitter=splitter,
                instruction=place,
                standardize=needs_statistics,
            )
        seed = int(tf.random.uniform((), maxval=2**30, dtype=tf.int32))
        actor = build_actor(actor_config.with_own_parts(head=head, splitter=splitter))
        actor.encoder.make_augmentation = functools.partial(Augmentation, seed, train_step_counter)
        if demonstrations is not None:
            actor.fit(demonstrations)
        planner = Planner(actor, actor.head.queue_options)
        observation_spec = actor_config.features.observation_spec
        super().__init__(observation_spec, planner.state_spec, name="RoboticsTransformer")
        self.actor, self.planner, self.lookahead = actor, planner, actor.lookahead
        self._frames, self._queue = actor.encoder.max_history or 1, planner.queue
        self._loss_seeds = functools.partial(Augmentation, seed + 2**20, train_step_counter)
        # Keras would track plain attributes as the network's own, and a saver would follow them.
        self._latest = types.SimpleNamespace(actions=None)

    def stored_parts(self) -> dict[str, Any]:
        return {"transformer": self.actor}

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The words that it knows, if the instruction is text."""
        return self.actor.config.vocabulary

    def set_actions(self, actions: Any) -> None:
        """Sets the targets of the next call, with as many frames as its observations, or None."""
        self._latest.actions = actions

    def get_actor_loss(self) -> tf.Tensor:
        """Returns the loss, [B, T], of the latest call with targets."""
        return self._latest.losses.loss

    def get_aux_info(self) -> dict[str, tf.Tensor]:
        """Returns the `action_error` and any `energy_score` of the latest call with targets."""
        metrics = {x: getattr(self._latest.losses, x) for x in ("action_error", "energy_score")}
        return {name: value for name, value in metrics.items() if tf.is_tensor(value)}

    def call(
        self,
        observations: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        """Returns the greedy actions and the next state."""
        spec = self.input_tensor_spec
        if isinstance(spec, dict):
            observations = {key: observations[key] for key in spec}
        first, first_spec = tf.nest.flatten(observations)[0], tf.nest.flatten(spec)[0]
        outer_shape = static_shape(first)[: first.shape.rank - first_spec.shape.rank]
        if step_type is None:
            step_type = tf.fill(outer_shape, ends.MID)
        if not tf.nest.flatten(network_state):
            network_state = self.get_initial_state(outer_shape[0] if outer_shape else None)
        if len(outer_shape) == 2:
            return self._call_on_window(observations, step_type, training), network_state
        return self.planner.step(observations, tf.reshape(step_type, outer_shape), network_state)

    def _call_on_window(self, observations: Any, step_type: tf.Tensor, training: bool) -> Any:
        """With targets, the last `lookahead` frames only supply the ends of the chunks."""
        actor, targets = self.actor, self._latest.actions
        given = step_type.shape[1] or self._frames + self.lookahead
        frames = given if targets is None else given - self.lookahead
        if not 0 < frames <= self._frames:
            raise UserError(f"The network reads 1 to {self._frames} frames, not {frames}.")
        step_type = tf.reshape(step_type, [-1, given])
        if targets is None:
            actions = actor.head.mode(actor(observations, step_type, training=training))
        else:
            seed = self._loss_seeds(training).seed()
            losses = actor.cloning_losses(observations, targets, step_type, seed, training=training)
            self._latest.losses, actions = losses, losses.action
        return actor.head.codec.unflatten(actions, [-1, frames])
