"""Starts child processes that cannot outlive this one."""

import fcntl
import os
import signal
import subprocess
from typing import Any


class BoundProcess(subprocess.Popen):
    """A child that the kernel kills when this process dies, even if it hangs in native code.

    The child holds one end of a pipe, which is set to send it SIGKILL when the other end closes. A
    child with a session of its own is killed with its whole group. Call `release` after its end.
    """

    def __init__(self, arguments: list[str], **options: Any) -> None:
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb", buffering=0)
        try:
            options["pass_fds"] = [*options.get("pass_fds", ()), theirs]
            super().__init__(arguments, **options)
            owner = -self.pid if options.get("start_new_session") else self.pid
            fcntl.fcntl(theirs, fcntl.F_SETOWN, owner)
            fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            self.release()
            raise
        finally:
            os.close(theirs)

    def release(self) -> None:
        self._lifeline.close()
