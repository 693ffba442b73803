"""The ways in which an `ActingPolicy` departs from its greedy action."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.actor import Actor
from tfgail.networks.drawing import Drawing
from tfgail.networks.planner import Planner, outer_shape
from tfgail.policies.foreign import ForeignPredictor

Predictor: TypeAlias = Planner | ForeignPredictor


class Noise(tf.Module):
    """Chooses an action from a predictor. This base class takes the greedy one.

    The policy's state joins the predictor's memory and the noise's own state.

    Attributes:
        is_repeatable: Whether the same observations give the same actions, so that an export keeps
            the noise.
        leaves_bounds: Whether its actions still have to be clipped.
        drawing: What scales its fixed table of noise, if it has one.
    """

    is_repeatable = True
    leaves_bounds = False
    drawing: Drawing | None = None

    def act(self, predictor: Any, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        """Returns the action, the policy's next state and its info."""
        return PolicyStep(*predictor.mode(time_step, state))

    def distribution(self, predictor: Any, time_step: TimeStep, state: Any) -> PolicyStep:
        """Returns what `act` draws from, if it is not repeatable."""
        raise NotImplementedError("This policy can act, but offers no distribution.")

    def state_spec(self) -> Any:
        return ()

    def info_spec(self, predictor: Any) -> Any:
        return ()

    def join(self, memory: Any, own: Any) -> Any:
        return memory

    def split(self, state: Any) -> tuple[Any, Any]:
        return state, ()

    def advanced(self, own: Any) -> Any:
        """Returns its own state after a step on which it chose no action."""
        return own

    def stored_actors(self) -> dict[str, Any]:
        """Returns the networks to store in place of the policy's actor, if it plays several."""
        return {}


class Sampling(Noise):
    """Explores as the actor's head does.

    Args:
        emit_info: Whether the policy's info holds what an on-policy learner needs: the action's
            `log_probability` and, if the actor has any, the `memory` that it acted from.
    """

    is_repeatable = False

    def __init__(self, *, emit_info: bool = False) -> None:
        super().__init__()
        self._emit_info = emit_info

    def info_spec(self, predictor: Planner) -> Any:
        if not self._emit_info:
            return ()
        return _info(predictor, tf.TensorSpec((), tf.float32), predictor.state_spec)

    def act(self, predictor: Planner, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        key = tf.random.uniform([2], 0, 2**31 - 1, tf.int32, seed)
        if predictor.queue:
            return PolicyStep(*predictor.sample(time_step, state, key))
        (output, after), head = predictor.read(time_step, state), predictor.actor.head
        action = head.sample(output, key)
        info = self._info_of(predictor, output, action, time_step, state)
        return PolicyStep(head.codec.unflatten(action, outer_shape(time_step)), after, info)

    def distribution(self, predictor: Planner, time_step: TimeStep, state: Any) -> PolicyStep:
        if predictor.queue:
            return super().distribution(predictor, time_step, state)
        (output, after), head = predictor.read(time_step, state), predictor.actor.head
        info = self._info_of(predictor, output, head.mode(output), time_step, state)
        return PolicyStep(head.distribution(output, outer_shape(time_step)), after, info)

    def _info_of(
        self, planner: Planner, output: Any, action: Any, time_step: TimeStep, memory: Any
    ) -> Any:
        if not self._emit_info:
            return ()
        log_probability = planner.actor.head.log_prob(output, action)
        return _info(planner, tf.reshape(log_probability, outer_shape(time_step)), memory)


def _info(planner: Planner, log_probability: Any, memory: Any) -> dict[str, Any]:
    remembered = {"memory": memory} if planner.actor.is_recurrent else {}
    return {"log_probability": log_probability} | remembered


class OUNoise(Noise):
    """Adds Ornstein-Uhlenbeck noise: noise = (1 - damping) noise + stddev N(0, 1).

    The noise is in the policy's state, so each row has its own and an episode starts without any.
    Row i of the batch is played by actor i modulo their number, of which the first is the policy's.
    """

    is_repeatable = False

    def __init__(self, actors: Sequence[Actor], *, stddev: float, damping: float) -> None:
        super().__init__()
        self.actors, self.stddev, self.damping = list(actors), stddev, damping
        self._has_memory = actors[0].is_recurrent

    def stored_actors(self) -> dict[str, Any]:
        return {"actors": self.actors}

    def state_spec(self) -> Any:
        """Its own state is the noise, and the memories of all actors but the first."""
        noise = tf.TensorSpec([self.actors[0].head.codec.width], tf.float32)
        return noise, *(actor.encoder.state_spec for actor in self.actors[1:])

    def join(self, memory: Any, own: Any) -> Any:
        return (own[0], memory, *own[1:]) if self._has_memory else own[0]

    def split(self, state: Any) -> tuple[Any, Any]:
        if self._has_memory:
            return state[1], (state[0], *state[2:])
        return (), (state, *[()] * (len(self.actors) - 1))

    def act(self, predictor: Planner, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        head, (first, (noise, *others)) = predictor.actor.head, self.split(state)
        increment = self.stddev * tf.random.normal(tf.shape(noise), seed=seed)
        noise = (1 - self.damping) * noise + increment
        pairs = zip(self.actors, (first, *others), strict=True)
        outputs, memories = zip(*(Planner(x).read(time_step, m) for x, m in pairs), strict=True)
        modes = tf.stack([head.mode(output) for output in outputs], 1)
        own = tf.gather(modes, tf.range(tf.shape(modes)[0]) % len(outputs), batch_dims=1)
        action = head.codec.clip(own + head.codec.radius * tf.reshape(noise, tf.shape(own)))
        state = self.join(memories[0], (noise, *memories[1:]))
        return PolicyStep(head.codec.unflatten(action, outer_shape(time_step)), state)
