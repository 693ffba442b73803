"""Runs collectors and an evaluator as processes of this machine, and restarts those that die."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfgail.core.errors import UserError, notice
from tfgail.envs.source import EnvSource
from tfgail.runtime.lifeline import BoundProcess

# The variable that names the file in which the learner passes its environment's source.
_SOURCE = "TFGAIL_ENV_SOURCE"
_MAX_CRASHES, _HEALTHY_SECONDS = 3, 600
_PROGRAM = "import sys; from tfgail.cli.main import main; sys.exit(main())"


class _Process:
    def __init__(self, role: str, arguments: Sequence[str], source_file: str) -> None:
        self._role, self._arguments = role, arguments
        self._variables = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "TF_CONFIG": "",
            _SOURCE: source_file,
        }
        self._crashes = 0
        self._start()

    def _start(self) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._started = time.monotonic()
        self._process = BoundProcess(
            [sys.executable, "-P", "-c", _PROGRAM, self._role, *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._output,
            env=os.environ | self._variables,
            start_new_session=True,  # Ctrl-C is for the learner, which then stops these.
        )

    def check(self) -> None:
        if (status := self._process.poll()) is None:
            return
        self._output.seek(0)
        output = self._output.read().decode(errors="replace").strip()
        reason = output.rpartition("tfgail: error: " if status == 2 else "\n")[2]
        if status < 0:
            reason = f"{signal.strsignal(-status)}."
        uptime = time.monotonic() - self._started
        self._crashes = 1 + self._crashes * (uptime < _HEALTHY_SECONDS)
        if self._crashes >= _MAX_CRASHES:
            raise UserError(f"One {self._role} process has died {self._crashes} times. {reason}")
        notice(f"One {self._role} process has died, and is restarted. {reason}")
        self.stop()
        self._start()

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process.release()
        self._output.close()


@contextlib.contextmanager
def supervised(
    roles: Sequence[str], arguments: Sequence[str], source: EnvSource
) -> Iterator[Callable[[], None]]:
    """Starts the roles, and yields a function that restarts any that have exited.

    That function raises a `UserError` if a role keeps crashing. The roles inherit `source`,
    which may hold functions that no flag can name.
    """
    with contextlib.ExitStack() as stack:
        source_file = stack.enter_context(tempfile.NamedTemporaryFile())
        source_file.write(source.pickled())
        source_file.flush()
        processes = []
        for role in roles:
            processes.append(_Process(role, arguments, source_file.name))
            stack.callback(processes[-1].stop)

        def check() -> None:
            for process in processes:
                process.check()

        yield check


def inherited_source() -> EnvSource | None:
    """Returns the learner's source if `supervised` started this process."""
    path = os.environ.get(_SOURCE)
    return EnvSource.unpickled(Path(path).read_bytes()) if path else None
