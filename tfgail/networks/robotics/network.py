"""The whole network, with the protocol that `SequenceAgent` trains it by."""

import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.specs import tensor_spec

from tfgail.core import chunking, ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.networks.robotics.action_tokens import ActionTokens
from tfgail.networks.robotics.eyes import Eyes
from tfgail.networks.robotics.layers import sizes
from tfgail.networks.robotics.noise import Noise
from tfgail.networks.robotics.senses import Senses
from tfgail.networks.robotics.transformer import Transformer


class RoboticsTransformer(Network):
    """Reads a history of images, numbers and an instruction, and writes actions as tokens.

    Given [B] observations it acts: it encodes the new frame only, and keeps the earlier frames'
    tokens in its state. Given [B, T] it returns the actions of every frame, and after `set_actions`
    works out their loss. The defaults are a size that trains on a CPU; rt1_paper.gin has RT-1's.

    Args:
        input_tensor_spec: Any nest of images, numbers and at most one instruction.
        output_tensor_spec: Any nest of discrete and continuous actions.
        policy_info_spec: Unused; the protocol has it.
        train_step_counter: Seeds the dropout and augmentation of each step.
        time_sequence_length: The frames of history, the present one included.
        demonstrations: Give the vocabulary, the statistics that standardise numbers, and the
            actions' quantiles. They must fit the specs.
        instruction: Its key. By default the text, or else the key with "embedding" in it.
        vocabulary: Words or sentences, in place of the demonstrations'.
        image_encoder: "small", or "EfficientNetB0" to "EfficientNetB7".
        image_weights: A file of Keras' weights for that EfficientNet, without its top.
        image_size: The longer side that images are resized to. By default at most 96 for the small
            encoder, and 300 for an EfficientNet.
        image_channels: Of the small encoder.
        image_blocks: Of the small encoder.
        image_tokens: What TokenLearner makes of each image.
        width: Of a token.
        layers: Of the transformer.
        heads: Of its attention.
        hidden: The width of its dense layers.
        dropout: The share of the transformer's activations that training drops.
        state_noise: Training adds noise of this deviation to the standardised numbers.
        augmentation: Training shifts a window's images by up to this share of their size, and
            changes their brightness by up to this share.
        bins: For each continuous number of the action.
        bin_mixtures: If given, the bins' probabilities come from a mixture of this many logistic
            distributions, which needs far less data than a logit for each bin.
        action_quantile: If given, the bins span the demonstrations' actions from this quantile to
            its opposite, and not the spec's bounds.
        chunk_size: The actions predicted at once. None takes it from how slowly the demonstrations'
            actions change.
        chunk_steps: How many of them are taken before the next prediction; by default, all.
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
        observation_spec, action_spec = tensor_spec.from_spec(
            (input_tensor_spec, output_tensor_spec)
        )
        make_eyes = functools.partial(
            Eyes,
            encoder=image_encoder,
            image_size=image_size,
            image_weights=image_weights,
            channels=image_channels,
            blocks=image_blocks,
            tokens=image_tokens,
            width=width,
        )
        senses = Senses(
            observation_spec,
            demonstrations,
            make_eyes,
            instruction=instruction,
            vocabulary=vocabulary,
            image_tokens=image_tokens,
            width=width,
        )
        actions = ActionTokens(
            action_spec,
            width,
            demonstrations,
            bins=bins,
            chunk=chunk_size,
            quantile=action_quantile,
            mixtures=bin_mixtures,
        )
        state_spec = {}
        if past := time_sequence_length - 1:
            state_spec["tokens"] = tf.TensorSpec([past, senses.tokens, width])
            state_spec["seen"] = tf.TensorSpec([past])
        if planned := (chunk_steps or chunk_size) - 1:
            state_spec["plan"] = tf.TensorSpec([planned, actions.size])
            state_spec["planned"] = tf.TensorSpec([planned])
        super().__init__(observation_spec, state_spec or (), name="RoboticsTransformer")
        self._senses, self._actions = senses, actions
        self._transformer = Transformer(
            time_sequence_length, senses.tokens, width, layers, heads, hidden
        )
        self._frames, self._planned = time_sequence_length, planned
        self.lookahead = chunk_size - 1
        self._dropout, self._state_noise, self._augmentation = dropout, state_noise, augmentation
        # Keras would track these as the network's own, and a saver would follow.
        self._latest = types.SimpleNamespace(
            actions=None,
            counter=train_step_counter,
            seed=int(tf.random.uniform((), maxval=2**30, dtype=tf.int32)),
        )

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return tuple(self._senses.vocabulary)

    def set_actions(self, actions: Any) -> None:
        """The targets of the next call, with as many frames as its observations; or None."""
        self._latest.actions = actions

    def get_actor_loss(self) -> tf.Tensor:
        """[B, T], of the latest call with targets."""
        return self._latest.loss

    def get_aux_info(self) -> dict[str, tf.Tensor]:
        return {"action_error": self._latest.error}

    def call(
        self,
        observations: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        spec = self.input_tensor_spec
        if isinstance(spec, dict):
            observations = {key: observations[key] for key in spec}
        first, first_spec = tf.nest.flatten(observations)[0], tf.nest.flatten(spec)[0]
        leading = sizes(first)[: first.shape.rank - first_spec.shape.rank]
        if step_type is None:
            step_type = tf.fill(leading, ends.MID)
        if not tf.nest.flatten(network_state):
            network_state = self.get_initial_state(leading[0] if leading else None)
        if len(leading) == 2:
            return self._read_window(observations, step_type, leading, training), network_state
        state = tf.nest.map_structure(
            lambda x, spec: tf.reshape(x, [-1, *spec.shape]), network_state, self.state_spec
        )
        action, state = self._act(observations, tf.reshape(step_type, [-1]), state)
        action, state = tf.nest.map_structure(
            lambda x: tf.reshape(x, [*leading, *x.shape[1:]]), (action, state)
        )
        return self._actions.unflatten(action), state

    def _act(self, observations: Any, step_type: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        going_on = tf.cast(step_type != ends.FIRST, tf.float32)[:, None]
        tokens = self._senses(observations, tf.identity, tf.identity)[:, None]
        seen = tf.ones_like(going_on)
        after: dict[str, tf.Tensor] = {}
        if self._frames > 1:
            tokens = tf.concat([state["tokens"], tokens], 1)
            seen = tf.concat([state["seen"] * going_on, seen], 1)
            after |= {"tokens": tokens[:, 1:], "seen": seen[:, 1:]}
        visible = tf.tile(seen[:, None], [1, self._frames, 1])
        features = self._transformer(tokens, visible, tf.identity)[:, -1]
        plan = self._actions.best(self._actions.outputs(features))[:, : self._planned + 1]
        if self._planned:
            planned = tf.pad(state["planned"] * going_on, [[0, 0], [0, 1]])
            keep = planned[:, :1]
            earlier = tf.pad(state["plan"], [[0, 0], [0, 1], [0, 0]])
            plan = keep[..., None] * earlier + (1 - keep[..., None]) * plan
            after |= {"plan": plan[:, 1:], "planned": keep * planned[:, 1:] + (1 - keep)}
        return plan[:, 0], after or ()

    def _read_window(
        self, observations: Any, step_type: tf.Tensor, leading: list[Any], training: bool
    ) -> Any:
        """With targets, the last `lookahead` frames only supply the ends of the chunks."""
        given = leading[1] if isinstance(leading[1], int) else self._frames + self.lookahead
        frames = given if self._latest.actions is None else given - self.lookahead
        if not 0 < frames <= self._frames:
            raise UserError(f"The network reads 1 to {self._frames} frames, not {frames}.")
        observations = tf.nest.map_structure(lambda x: x[:, :frames], observations)
        noise = Noise(self._latest.seed, self._latest.counter, training)
        tokens = self._senses(
            observations,
            functools.partial(noise.augment, amount=self._augmentation, frames=frames),
            functools.partial(noise.add, deviation=self._state_noise),
        )
        real = ends.is_step(step_type)
        episode = tf.cumsum(tf.cast((step_type == ends.FIRST) | ~real, tf.int32), 1)
        visible = (episode[:, :frames, None] == episode[:, None, :frames]) & real[:, None, :frames]
        features = self._transformer(
            tf.reshape(tokens, [-1, frames, *tokens.shape[1:]]),
            visible,
            functools.partial(noise.drop, share=self._dropout),
        )
        outputs = self._actions.outputs(features)
        best = tf.reshape(self._actions.best(outputs)[:, 0], [-1, frames, self._actions.size])
        if self._latest.actions is not None:
            wanted = self._actions.flatten(self._latest.actions, [-1, given])
            ahead = np.arange(frames)[:, None] + np.arange(self.lookahead + 1)
            targets = tf.reshape(
                tf.gather(wanted, ahead, axis=1), [-1, ahead.shape[1], wanted.shape[-1]]
            )
            losses = tf.reshape(self._actions.losses(outputs, targets), [-1, *ahead.shape])
            counted = tf.cast(
                tf.gather(episode, ahead, axis=1) == episode[:, :frames, None], tf.float32
            )
            self._latest.loss = tf.reduce_sum(losses * counted, -1) / tf.reduce_sum(counted, -1)
            self._latest.error = self._actions.errors(best, wanted[:, :frames])
        return self._actions.unflatten(best)
