"""The Reverb tables through which a run's roles communicate.

An item is a JSON message followed by any number of arrays.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.experimental.distributed import reverb_variable_container as container

from tfgail.core.errors import UserError
from tfgail.distributed.connection import Connection
from tfgail.feeds.server import TableClient
from tfgail.runtime.optional_reverb import reverb
from tfgail.storage.names import assign_by_name

# These tables hold only their latest item.
HEARTBEAT, WEIGHTS = "pulse", container.DEFAULT_TABLE
# These are queues. Their writers check the size first, so that they never block inside Reverb.
ROLLOUTS, CANDIDATES, EVALUATIONS = "rollouts", "candidates", "judgements"
# A server's checkpoint stores the tables under these names, so they cannot change.
NAMES = (HEARTBEAT, WEIGHTS, ROLLOUTS, CANDIDATES, EVALUATIONS)
Message = dict[str, Any]


def tables() -> list[reverb.Table]:
    """Returns the tables. They suit any agent, so a server needs no task or demonstrations."""

    def latest(name: str, signature: Any = None) -> reverb.Table:
        fifo, limiter = reverb.selectors.Fifo, reverb.rate_limiters.MinSize(1)
        return reverb.Table(name, fifo(), fifo(), 1, limiter, signature=signature)

    weights = tf.TensorSpec((), tf.string), tf.TensorSpec([None], tf.float64)
    queues = [reverb.Table.queue(name, 2**16) for name in (ROLLOUTS, CANDIDATES, EVALUATIONS)]
    return [latest(HEARTBEAT), latest(WEIGHTS, weights), *queues]


class Exchange:
    """A client of those tables. Its methods raise `ServerUnavailable` if the server is silent.

    Args:
        address: The server's HOST:PORT.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self.connection = Connection(address)
        self._container: Any = None

    def sizes(self) -> dict[str, int]:
        """Returns the number of items in each table."""
        sizes = {name: info.current_size for name, info in self.connection.tables().items()}
        if not sizes.keys() >= set(NAMES):
            raise UserError(f"The Reverb server at {self.address} is not a 'tfgail server'.")
        return sizes

    def table(self, name: str) -> TableClient:
        return TableClient(self.connection.call, name)

    def send(self, table: str, message: Message, arrays: Sequence[np.ndarray] = ()) -> None:
        self.table(table).put([np.frombuffer(json.dumps(message).encode(), np.uint8), *arrays])

    def receive(self, table: str) -> tuple[Message, list[np.ndarray]]:
        """Returns a message and its arrays from a table that is not empty."""
        message, *arrays = self.table(table).sample(1)[0].data
        return json.loads(message.tobytes()), arrays

    def push_weights(self, message: Message, variables: Mapping[str, tf.Variable]) -> None:
        """Publishes the variables' values, together with a message."""
        shapes = {name: variable.shape.as_list() for name, variable in variables.items()}
        flat = np.concatenate([np.ravel(x) for x in variables.values()], dtype=float)
        values = json.dumps([message, shapes]), flat
        self.connection.call(lambda _: self._weights().push(tuple(map(tf.constant, values))))

    def pull_weights(self, session_id: str, variables: Mapping[str, tf.Variable]) -> Message | None:
        """Assigns the published weights and returns their message, if they are that session's.

        Weights must have been published. For another session's, it returns None.
        """
        text, values = (x.numpy() for x in self.connection.call(lambda _: self._weights().pull()))
        message, shapes = json.loads(text)
        if message["session_id"] != session_id:
            return None
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
        weights = {name: x.reshape(shapes[name]) for name, x in zip(shapes, parts, strict=True)}
        assign_by_name(variables, weights)
        return message

    def _weights(self) -> Any:
        self._container = self._container or container.ReverbVariableContainer(self.address)
        return self._container
