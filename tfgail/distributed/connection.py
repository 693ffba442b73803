"""Calls to a remote Reverb server, which may be slow to start, crash or become unreachable."""

from __future__ import annotations

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfgail.feeds.interfaces import bypass_proxy
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime.muting import muted_stderr
from tfgail.runtime.optional_reverb import need_reverb, reverb
from tfgail.runtime.watchdog import BLOCKING_THREAD

_PROBE_SECONDS, _MAX_CALL_SECONDS = 2, 160


class Connection:
    """A Reverb client whose calls time out.

    Reverb's own calls block for ever, so each runs in a thread that can be abandoned.

    Args:
        address: The server's HOST:PORT.
    """

    def __init__(self, address: str) -> None:
        need_reverb("Reaching a server", "start this role on such a machine")
        self._failures = RuntimeError, reverb.errors.ReverbError, tf.errors.OpError
        bypass_proxy(address.rpartition(":")[0].strip("[]"))
        self.address = address
        self._client = reverb.Client(address)
        self._seconds = 5.0

    def tables(self) -> dict[str, Any]:
        """Returns each table's `TableInfo`."""
        try:
            return self._client.server_info(_PROBE_SECONDS)
        except self._failures as error:
            raise ServerUnavailable from error

    def call(self, function: Callable[[reverb.Client], Any]) -> Any:
        """Calls `function` with the client. Raises `ServerUnavailable` on failure or timeout."""
        future: concurrent.futures.Future = concurrent.futures.Future()

        def work() -> None:
            try:
                future.set_result(function(self._client))
            except Exception as error:
                future.set_exception(error)

        thread = threading.Thread(target=work, name=BLOCKING_THREAD, daemon=True)
        # All threads share standard error, so only one may mute it.
        is_main = threading.current_thread() is threading.main_thread()
        with muted_stderr() if is_main else contextlib.nullcontext():
            thread.start()
            thread.join(self._seconds)
        if not future.done():
            self.tables()
            # The server responds, so the network may only be slow.
            self._seconds = min(2 * self._seconds, _MAX_CALL_SECONDS)
            raise ServerUnavailable
        try:
            return future.result()
        except self._failures as error:
            raise ServerUnavailable from error
