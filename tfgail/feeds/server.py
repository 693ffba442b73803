"""A Reverb server inside this process, reachable from this machine only."""

import contextlib
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from typing import Any

import reverb
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.core.muting import muted_stderr

# A call that Reverb cannot serve would otherwise wait for ever, deaf to Ctrl-C.
_TIMEOUT_MS = 60_000


class Channel:
    """Moves whole nests of arrays through one table. Reverb costs per item, so make them large."""

    def __init__(self, server: reverb.Server, table: str) -> None:
        self.port = server.port
        self._client = server.localhost_client()
        self._table = table
        self._structure: Any = None

    def put(self, item: Any, priority: float = 1.0) -> None:
        self._structure = item
        writer = self._client.trajectory_writer(1)
        try:
            writer.append(tf.nest.flatten(item))
            writer.create_item(self._table, priority, [column[-1] for column in writer.history])
            writer.flush(timeout_ms=_TIMEOUT_MS)
        finally:
            writer.close()

    def sample(self, count: int) -> list[reverb.ReplaySample]:
        """Sampling has no timeout, so the table must already be able to serve."""
        with muted_stderr():
            return list(self._client.sample(self._table, count, emit_timesteps=False))

    def take(self, count: int = 1) -> list[Any]:
        """Samples items, in the structure that they were put in."""
        return [tf.nest.pack_sequence_as(self._structure, s.data) for s in self.sample(count)]

    def reprioritize(self, priorities: dict[int, float]) -> None:
        self._client.mutate_priorities(self._table, priorities)


@contextlib.contextmanager
def serve(table: reverb.Table) -> Iterator[Channel]:
    """Runs a server for the length of the block, and leaves nothing behind."""
    _bypass_proxy_for_localhost()
    with tempfile.TemporaryDirectory(prefix="tfgail-reverb-") as scratch:
        with muted_stderr():
            server = reverb.Server(
                [table], checkpointer=reverb.checkpointers.DefaultCheckpointer(scratch)
            )
        try:
            tie_to_loopback(server.port)
            yield Channel(server, table.name)
        finally:
            with muted_stderr():
                server.stop()


def _bypass_proxy_for_localhost() -> None:
    """gRPC sends even localhost through `http_proxy`. It reads lower-case names only."""
    name, fallback = "no_grpc_proxy", "no_proxy"
    hosts = os.environ.get(name, os.environ.get(fallback, "")).split(",")
    os.environ[name] = ",".join(dict.fromkeys(filter(None, [*hosts, "localhost"])))


def listening_sockets(port: int) -> Iterator[socket.socket]:
    """Yields a duplicate of each socket of this process that listens on `port`."""
    for name in os.listdir("/proc/self/fd"):
        try:
            if not stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                continue
            duplicate = socket.socket(fileno=os.dup(int(name)))
        except OSError:  # Closed since the listing
            continue
        with duplicate:
            if (
                duplicate.family in (socket.AF_INET, socket.AF_INET6)
                and duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                and duplicate.getsockname()[1] == port
            ):
                yield duplicate


def tie_to_loopback(port: int) -> None:
    """Reverb listens on every interface, without authentication and with no option against it."""
    tied = 0
    try:
        for listener in listening_sockets(port):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            tied += 1
        if not tied:
            raise OSError("its socket was not found")
    except OSError as error:
        raise UserError(
            f"Cannot restrict the Reverb server to this machine ({error}), so the run stops "
            "before any data goes in. This needs Linux 5.7 or later, or the CAP_NET_RAW capability."
        ) from error
