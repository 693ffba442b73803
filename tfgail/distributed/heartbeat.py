"""The learner's sign of life. It tells the other roles the run's terms, and when to exit."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator

from tfgail.core.errors import UserError
from tfgail.distributed.exchange import HEARTBEAT, Exchange, Message
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime.deadline import Deadline, polls
from tfgail.runtime.watchdog import UNSTOPPABLE

HEARTBEAT_SECONDS = 0.5
_SECONDS_TO_SAY_GOODBYE = 30
_SECONDS_TO_STOP = 3


class RunEnded(BaseException):
    """The run is over. It may land in a user's environment, which must not catch it."""


@contextlib.contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        action()
        while not done.wait(HEARTBEAT_SECONDS):
            action()

    thread = threading.Thread(target=repeat, name=UNSTOPPABLE, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_SECONDS_TO_STOP)


@contextlib.contextmanager
def sending_heartbeats(exchange: Exchange, message: Message) -> Iterator[None]:
    """Beats from a thread, however long the learner is busy."""
    beats = itertools.count()

    def beat() -> None:
        with contextlib.suppress(
            ServerUnavailable, UserError
        ):  # The learner's own calls report both.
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
        if waited > _SECONDS_TO_SAY_GOODBYE:
            return


class HeartbeatListener:
    """`message` is the learner's latest, or None before the first."""

    def __init__(self, exchange: Exchange, seconds: float) -> None:
        self.message: Message | None = None
        self._exchange = exchange
        self._deadline = Deadline(seconds)

    def listen(self) -> None:
        """Raises `RunEnded`, or `UserError` once the learner has been silent for too long."""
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
        self._deadline.renew()

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Breaks the block off, even within a slow simulator's step. The run's end is no error."""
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

    def signature(self, own: Message) -> Message:
        """Waits for the learner's note, and refuses to go on if it disagrees with `own`."""
        message = next(self.message for _ in polls() if self.message)
        differences = "".join(
            f"\n  {name}: {value} here, {message['signature'].get(name)} there"
            for name, value in own.items()
            if value != message["terms"].get(name)
        )
        if differences:
            raise UserError(
                f"The learner at {self._exchange.address} runs another job. Give every role "
                f"the same gin files and flags.{differences}"
            )
        return message
