"""A task of your own: a `PyEnvironment` with illegal actions, its expert, and a network.

dispatch.gin trains on it, and docs/own-task.md gives the commands.
"""

from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.environments import wrappers
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.networks.network import Network
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step as ts


class Dispatch(PyEnvironment):
    """Sends each job to a server that is online. The reward is minus the job's waiting time."""

    def __init__(self, servers: int) -> None:
        super().__init__(handle_auto_reset=True)
        self._servers = servers
        self._random = np.random.default_rng()

    def observation_spec(self) -> dict[str, ArraySpec]:
        return {
            "queues": ArraySpec((self._servers,), np.float32),
            "online": BoundedArraySpec((self._servers,), np.int32, 0, 1),
        }

    def action_spec(self) -> ArraySpec:
        return BoundedArraySpec((), np.int32, 0, self._servers - 1)

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """Draws each queue as a bar, which is grey while its server is offline."""
        bars = np.linspace(4, 0, 80)[:, None] < self._queues
        colours = np.where(self._online[:, None], [30, 110, 200], 170)
        return np.where(bars[..., None], colours, 255).repeat(20, 1).astype(np.uint8)

    def _reset(self) -> ts.TimeStep:
        self._queues = self._random.uniform(0, 2, self._servers)
        return ts.restart(self._observe())

    def _step(self, action: np.ndarray) -> ts.TimeStep:
        if not self._online[action]:
            raise ValueError(f"server {action} is offline")
        wait = self._queues[action]
        self._queues[action] += self._random.uniform(0.5, 1.5)
        self._queues = np.maximum(self._queues - 0.9 / self._servers, 0)
        return ts.transition(self._observe(), -wait)

    def _observe(self) -> dict[str, np.ndarray]:
        self._online = self._random.random(self._servers) < 0.5
        self._online[self._random.integers(self._servers)] = True
        return {"queues": self._queues.astype(np.float32), "online": self._online.astype(np.int32)}


@gin.configurable
def load(servers: int = 5, jobs: int = 40) -> PyEnvironment:
    return wrappers.TimeLimit(Dispatch(servers), jobs)


def expert(observation: dict[str, np.ndarray]) -> int:
    """Picks the shortest queue among the servers that are online."""
    return int(np.argmin(np.where(observation["online"], observation["queues"], np.inf)))


@gin.configurable
class ServerScorer(Network):
    """Gives each server a logit, with the same small network for all of them."""

    def __init__(self, input_tensor_spec: Any, layers: Sequence[int] = (32,)) -> None:
        super().__init__(input_tensor_spec, name="ServerScorer")
        hidden = [tf.keras.layers.Dense(width, "tanh") for width in layers]
        self._score = tf.keras.Sequential([*hidden, tf.keras.layers.Dense(1)])

    def call(
        self, queues: tf.Tensor, step_type: Any = None, network_state: Any = ()
    ) -> tuple[tf.Tensor, Any]:
        return self._score(queues[..., None])[..., 0], network_state
