"""The settings that every process of a run reads."""

import dataclasses
import re

from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers, chosen

_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\]):(\d+)")


@dataclasses.dataclass(kw_only=True)
class ClusterConfig:
    """The `tfgail.train` settings that say where a run's processes are and how long they wait."""

    collectors: int = 0
    server: str | None = None
    max_staleness: int = 2
    wait_seconds: float = 600.0
    device: str = "auto"
    replicas: int | None = None
    stall_seconds: float | None = 300.0
    checkpoint_seconds: float = 60.0

    def __post_init__(self) -> None:
        check_limits(stall_seconds=self.stall_seconds)
        check_numbers(0, checkpoint_seconds=self.checkpoint_seconds)
        check_integers(0, collectors=self.collectors, max_staleness=self.max_staleness)
        check_numbers(1, wait_seconds=self.wait_seconds)
        self.device = chosen("device", self.device, ("auto", "cpu", "gpu"))
        address = _ADDRESS.fullmatch(str(self.server))
        is_port = address and 0 < int(address[2]) < 2**16
        # A learner gives its own collectors the address of a Unix socket.
        if self.server is not None and not (is_port or str(self.server).startswith("unix:/")):
            raise UserError(f"The server must be given as HOST:PORT, not {self.server!r}.")
