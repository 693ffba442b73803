"""Calls to a Reverb server that may be slow to start, die, or be cut off."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import Any

import reverb
import tensorflow as tf

from tfgail.feeds.listening import bypass_proxy
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime.muting import muted_stderr
from tfgail.runtime.watchdog import UNSTOPPABLE

_PROBE_SECONDS, _LONGEST_CALL = 2, 160
_FAILURES = (RuntimeError, reverb.errors.ReverbError, tf.errors.OpError)


class Connection:
    """Reverb's calls wait for ever, so each runs in a thread that can be left behind."""

    def __init__(self, address: str) -> None:
        bypass_proxy(address.rpartition(":")[0].strip("[]"))
        self.address = address
        self._client = reverb.Client(address)
        self._seconds = 5.0

    def tables(self) -> dict[str, Any]:
        """Each table's `TableInfo`."""
        try:
            return self._client.server_info(_PROBE_SECONDS)
        except _FAILURES as error:
            raise ServerUnavailable from error

    def call(self, function: Callable[[reverb.Client], Any]) -> Any:
        future: concurrent.futures.Future = concurrent.futures.Future()

        def work() -> None:
            try:
                future.set_result(function(self._client))
            except Exception as error:
                future.set_exception(error)

        thread = threading.Thread(target=work, name=UNSTOPPABLE, daemon=True)
        # All threads share standard error, so only one may mute it.
        is_main = threading.current_thread() is threading.main_thread()
        with muted_stderr() if is_main else contextlib.nullcontext():
            thread.start()
            thread.join(self._seconds)
        if not future.done():
            self.tables()
            # It answers, so the network may just be slow.
            self._seconds = min(2 * self._seconds, _LONGEST_CALL)
            raise ServerUnavailable
        try:
            return future.result()
        except _FAILURES as error:
            raise ServerUnavailable from error
