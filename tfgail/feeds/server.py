"""A Reverb server inside this process, and the way to one of a server's tables."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import reverb
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.feeds import listening
from tfgail.runtime.files import DRAFT
from tfgail.runtime.muting import muted_stderr
from tfgail.runtime.watchdog import waiting_for

# Calls a function with a `reverb.Client`, and deals with a server that does not answer.
Caller = Callable[[Callable[[reverb.Client], Any]], Any]


class ServerUnavailable(Exception):
    """The server did not answer. The call may or may not have taken effect."""


class Channel:
    """Moves whole nests of arrays through one table. Reverb costs per item, so make them large."""

    def __init__(self, call: Caller, table: str) -> None:
        self._call = call
        self._table = table
        self._structure: Any = None

    def put(self, item: Any, priority: float = 1.0) -> None:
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
        """The table must already be able to serve."""
        return self._call(
            lambda client: list(client.sample(self._table, count, emit_timesteps=False))
        )

    def take(self, count: int = 1) -> list[Any]:
        """Samples items, in the structure that they were put in."""
        return [tf.nest.pack_sequence_as(self._structure, s.data) for s in self.sample(count)]

    def reprioritize(self, priorities: dict[int, float]) -> None:
        self._call(lambda client: client.mutate_priorities(self._table, priorities))

    def clear(self) -> None:
        self._call(lambda client: client.reset(self._table))

    def save(self, folder: Path) -> None:
        """Writes a server of this process to a new folder, which `running` can start from."""
        shutil.move(self._call(reverb.Client.checkpoint), folder)


def call_here(client: reverb.Client, function: Callable[[reverb.Client], Any]) -> Any:
    """A call that Reverb cannot serve waits for ever, deaf to Ctrl-C."""
    try:
        with waiting_for("The Reverb server"), muted_stderr():
            return function(client)
    except RuntimeError as error:
        raise UserError(
            f"The Reverb server failed ({error}). The same command resumes from the last "
            "checkpoint."
        ) from error


@contextlib.contextmanager
def running(
    tables: Sequence[reverb.Table],
    scratch: Path | None = None,
    saved: Path | None = None,
    *,
    port: int | None = None,
    interface: str = listening.LOOPBACK,
) -> Iterator[reverb.Server]:
    """Runs a server for the length of the block, and leaves nothing behind in `scratch`."""
    listening.bypass_proxy("localhost")
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=scratch) as folder:
        checkpointer = reverb.checkpointers.DefaultCheckpointer(
            os.path.abspath(folder), fallback_checkpoint_path=saved and str(saved.resolve())
        )
        with muted_stderr():
            server = reverb.Server(tables, port, checkpointer)
        try:
            listening.tie(server.port, interface)
            yield server
        finally:
            with muted_stderr():
                server.stop()


@contextlib.contextmanager
def serve(
    table: reverb.Table, scratch: Path | None = None, saved: Path | None = None
) -> Iterator[Channel]:
    """One table, reachable from this machine only."""
    with running([table], scratch, saved) as server:
        yield Channel(functools.partial(call_here, server.localhost_client()), table.name)
