"""A Reverb server inside this process, reachable from this machine only."""

import contextlib
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import reverb
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.core.files import DRAFT
from tfgail.core.muting import muted_stderr
from tfgail.core.watchdog import waiting_for


class Channel:
    """Moves whole nests of arrays through one table. Reverb costs per item, so make them large."""

    def __init__(self, server: reverb.Server, table: str) -> None:
        self.port = server.port
        self._client = server.localhost_client()
        self._table = table
        self._structure: Any = None

    def put(self, item: Any, priority: float = 1.0) -> None:
        self._structure = item
        with _answer():
            writer = self._client.trajectory_writer(1)
            try:
                writer.append(tf.nest.flatten(item))
                writer.create_item(self._table, priority, [column[-1] for column in writer.history])
                writer.flush()
            finally:
                writer.close()

    def sample(self, count: int) -> list[reverb.ReplaySample]:
        """The table must already be able to serve."""
        with _answer(), muted_stderr():
            return list(self._client.sample(self._table, count, emit_timesteps=False))

    def take(self, count: int = 1) -> list[Any]:
        """Samples items, in the structure that they were put in."""
        return [tf.nest.pack_sequence_as(self._structure, s.data) for s in self.sample(count)]

    def reprioritize(self, priorities: dict[int, float]) -> None:
        with _answer():
            self._client.mutate_priorities(self._table, priorities)

    def save(self, folder: Path) -> None:
        """Writes the table to a new folder, which `serve` can start from."""
        with _answer(), muted_stderr():
            shutil.move(self._client.checkpoint(), folder)


@contextlib.contextmanager
def _answer() -> Iterator[None]:
    """A call that Reverb cannot serve waits for ever, deaf to Ctrl-C."""
    try:
        with waiting_for("The Reverb server"):
            yield
    except RuntimeError as error:
        raise UserError(
            f"The Reverb server failed ({error}). The same command resumes from the last "
            "checkpoint."
        ) from error


@contextlib.contextmanager
def serve(
    table: reverb.Table, scratch: Path | None = None, saved: Path | None = None
) -> Iterator[Channel]:
    """Runs a server for the length of the block, and leaves nothing behind in `scratch`."""
    _bypass_proxy_for_localhost()
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=scratch) as folder:
        checkpointer = reverb.checkpointers.DefaultCheckpointer(
            os.path.abspath(folder), fallback_checkpoint_path=saved and str(saved.resolve())
        )
        with muted_stderr():
            server = reverb.Server([table], checkpointer=checkpointer)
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
