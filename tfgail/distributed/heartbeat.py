"""The learner's heartbeat, which tells the other roles the run's settings and when to exit."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator

from tfgail.core.errors import UserError
from tfgail.distributed.exchange import HEARTBEAT, Exchange, Message
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime.deadline import Deadline, polls
from tfgail.runtime.watchdog import BLOCKING_THREAD

HEARTBEAT_SECONDS = 0.5
_SHUTDOWN_SECONDS = 30
_JOIN_SECONDS = 3


class RunEnded(BaseException):
    """The run is over. It is no `Exception`, so that a user's environment does not catch it."""


@contextlib.contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        action()
        while not done.wait(HEARTBEAT_SECONDS):
            action()

    thread = threading.Thread(target=repeat, name=BLOCKING_THREAD, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_JOIN_SECONDS)


@contextlib.contextmanager
def sending_heartbeats(exchange: Exchange, message: Message) -> Iterator[None]:
    """Sends `message` repeatedly from a thread, so that it continues while the learner is busy."""
    beats = itertools.count()

    def beat() -> None:
        # The learner's own calls report both errors.
        with contextlib.suppress(ServerUnavailable, UserError):
            exchange.sizes()
            exchange.send(HEARTBEAT, message | {"beat": next(beats)})

    with _repeating(beat):
        yield


def shut_down(exchange: Exchange) -> None:
    """Tells the other roles to exit, if their server can be reached soon."""
    for waited in polls():
        with contextlib.suppress(ServerUnavailable):
            exchange.sizes()
            return exchange.send(HEARTBEAT, {"ended": True})
        if waited > _SHUTDOWN_SECONDS:
            return


class HeartbeatListener:
    """Follows the learner's heartbeat.

    Args:
        exchange: The connection to the server's tables.
        seconds: How long the learner or the server may be silent.

    Attributes:
        message: The latest heartbeat, or None before the first.
    """

    def __init__(self, exchange: Exchange, seconds: float) -> None:
        self.message: Message | None = None
        self._exchange = exchange
        self._deadline = Deadline(seconds)

    def listen(self) -> None:
        """Polls once. Raises `RunEnded` at shutdown, or `UserError` after too long a silence."""
        try:
            message = (
                self._exchange.receive(HEARTBEAT)[0]
                if self._exchange.sizes()[HEARTBEAT]
                else self.message
            )
        except ServerUnavailable:
            return self._deadline.waiting_for(f"the server at {self._exchange.address}")
        if message == self.message:
            return self._deadline.waiting_for("the learner")
        if message and message.get("ended"):
            raise RunEnded
        self.message = message
        self._deadline.reset()

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Listens in a thread, and interrupts the block when the run ends or the learner is lost.

        The interrupt reaches even a slow simulator's step. Only a lost learner raises an error.
        """
        raised: list[BaseException] = []

        def listen() -> None:
            try:
                self.listen()
            except (RunEnded, UserError) as error:
                if not raised:
                    raised.append(error)
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

        def stop(*_: object) -> None:
            raise RunEnded

        signal.signal(signal.SIGUSR2, stop)
        with contextlib.suppress(RunEnded), _repeating(listen):
            yield
        if isinstance(raised[0], UserError):
            raise raised[0]

    def learner_message(self, signature: Message) -> Message:
        """Waits for a heartbeat and returns it, or raises if its signature differs from ours."""
        message = next(self.message for _ in polls() if self.message)
        theirs = message.get("signature", {})  # Another version of tfgail may have no such key.
        differences = "".join(
            f"\n  {name}: {value} here, {theirs.get(name)} there"
            for name, value in signature.items()
            if value != theirs.get(name)
        )
        if differences:
            raise UserError(
                f"The learner at {self._exchange.address} runs another job. Give every role "
                f"the same gin files and flags.{differences}"
            )
        return message
