"""Starts child processes that cannot outlive this one."""

import subprocess
from typing import Any

# Waits for the end of its input, and then kills the process or the group that it is given.
_WATCH = 'read -r _; kill -s KILL -- "$0"'


class BoundProcess(subprocess.Popen):
    """A child that is killed when this process dies, even if it hangs in native code.

    A shell watches a pipe from this process, which the kernel closes however the process ends. A
    child with a session of its own is killed with its whole group. Call `release` after its end.
    """

    def __init__(self, arguments: list[str], **options: Any) -> None:
        super().__init__(arguments, **options)
        watched = -self.pid if options.get("start_new_session") else self.pid
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, str(watched)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must not end it.
        )

    def release(self) -> None:
        """Stops the watch, since another process may be given the child's id."""
        with self._watcher:
            self._watcher.kill()
            self._watcher.wait()
