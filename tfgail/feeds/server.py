"""An in-process Reverb server, and a client for one table of any server."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.feeds import interfaces
from tfgail.feeds.port_gate import gated_port
from tfgail.feeds.private_socket import moved_to_private_socket
from tfgail.runtime.files import DRAFT
from tfgail.runtime.muting import muted_stderr
from tfgail.runtime.optional_reverb import reverb
from tfgail.runtime.watchdog import waiting_for

# Calls a function with a `reverb.Client`, and handles a server that does not respond.
Caller = Callable[[Callable[["reverb.Client"], Any]], Any]


class ServerUnavailable(Exception):
    """The server did not respond. The call may or may not have taken effect."""


class TableClient:
    """Writes and samples whole nests of arrays. Reverb costs per item, so items should be large.

    Args:
        call: Runs a function on a `reverb.Client`.
        table: The name of the table.
    """

    def __init__(self, call: Caller, table: str) -> None:
        self._call = call
        self._table = table
        self._structure: Any = None

    def put(self, item: Any, priority: float = 1.0) -> None:
        """Inserts a nest of arrays as one item."""

        def write(client: reverb.Client) -> None:
            writer = client.trajectory_writer(1, validate_items=False)
            try:
                writer.append(tf.nest.flatten(item))
                writer.create_item(self._table, priority, [column[-1] for column in writer.history])
                writer.flush()
            finally:
                writer.close()

        self._structure = item
        self._call(write)

    def sample(self, count: int) -> list[reverb.ReplaySample]:
        """Samples items as flat lists of arrays. It blocks if the table has too few."""
        return self._call(
            lambda client: list(client.sample(self._table, count, emit_timesteps=False))
        )

    def take(self, count: int = 1) -> list[Any]:
        """Samples items, in the structure of the last one that was put."""
        return [tf.nest.pack_sequence_as(self._structure, s.data) for s in self.sample(count)]

    def reprioritize(self, priorities: dict[int, float]) -> None:
        self._call(lambda client: client.mutate_priorities(self._table, priorities))

    def clear(self) -> None:
        self._call(lambda client: client.reset(self._table))

    def save(self, folder: Path) -> None:
        """Checkpoints an in-process server to a new folder, which `local_server` can load."""
        shutil.move(self._call(reverb.Client.checkpoint), folder)


def call_in_process(client: reverb.Client, function: Callable[[reverb.Client], Any]) -> Any:
    """Calls an in-process server under the watchdog, since a blocked call ignores Ctrl-C."""
    try:
        with waiting_for("The Reverb server"), muted_stderr():
            return function(client)
    except RuntimeError as error:
        raise UserError(
            f"The Reverb server failed ({error}). The same command resumes from the last "
            "checkpoint."
        ) from error


@contextlib.contextmanager
def local_server(
    tables: Sequence[reverb.Table],
    scratch: Path | None = None,
    saved: Path | None = None,
    *,
    port: int | None = None,
    interface: str = interfaces.LOOPBACK,
) -> Iterator[reverb.Server]:
    """Runs a Reverb server, which anyone on one network interface can reach, for the block.

    Args:
        tables: The server's tables.
        scratch: The parent of a temporary folder, which is removed on exit.
        saved: A checkpoint from `TableClient.save` to start from.
        port: The port, or None for any free one.
        interface: The only network interface through which the server can be reached.
    """
    interfaces.bypass_proxy("localhost")
    with contextlib.ExitStack() as stack:
        with _restricted(), gated_port(port or 0) as gated:
            server = stack.enter_context(_running(tables, scratch, saved, gated))
            interfaces.bind_to_interface(gated, interface)
        yield server


@contextlib.contextmanager
def private_server(
    tables: Sequence[reverb.Table], scratch: Path | None = None, saved: Path | None = None
) -> Iterator[str]:
    """Runs a Reverb server that has no port, and yields an address for this user's processes."""
    with contextlib.ExitStack() as stack:
        with _restricted(), gated_port() as port:
            stack.enter_context(_running(tables, scratch, saved, port))
            address = stack.enter_context(moved_to_private_socket(port))
        yield address


@contextlib.contextmanager
def _running(
    tables: Sequence[reverb.Table], scratch: Path | None, saved: Path | None, port: int
) -> Iterator[reverb.Server]:
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=scratch) as folder:
        checkpointer = reverb.checkpointers.DefaultCheckpointer(
            os.path.abspath(folder), fallback_checkpoint_path=saved and str(saved.resolve())
        )
        with muted_stderr():
            server = reverb.Server(tables, port, checkpointer)
        try:
            yield server
        finally:
            with muted_stderr():
                server.stop()


@contextlib.contextmanager
def _restricted() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot start the Reverb server so that it is closed to others: {error}. That needs "
            "Linux 5.7 or later, with /proc mounted."
        ) from error


@contextlib.contextmanager
def serve_table(
    table: reverb.Table, scratch: Path | None = None, saved: Path | None = None
) -> Iterator[TableClient]:
    """Serves one table privately, and yields its client."""
    with private_server([table], scratch, saved) as address:
        yield TableClient(functools.partial(call_in_process, reverb.Client(address)), table.name)
