"""The learner's sign of life. It tells the other roles the run's terms, and when to exit."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator

from tfgail.core.errors import LOGGER, UserError
from tfgail.core.watchdog import UNSTOPPABLE
from tfgail.feeds.exchange import PULSE, Exchange, Note
from tfgail.feeds.link import Lost, polls

BEAT_SECONDS = 0.5
_SECONDS_BEFORE_A_MESSAGE = 5
_SECONDS_TO_SAY_GOODBYE = 30
_SECONDS_TO_STOP = 3


class Ended(BaseException):
    """The run is over. It may land in a user's environment, which must not catch it."""


class Patience:
    """Says once what a role is waiting for, and gives up after `seconds`."""

    def __init__(self, seconds: float, *, quiet: bool = False) -> None:
        self._seconds, self._quiet = seconds, quiet
        self.renew()

    def renew(self) -> None:
        self._since, self._said = time.monotonic(), ""

    def waiting_for(self, what: str) -> None:
        waited = time.monotonic() - self._since
        if waited > self._seconds:
            raise UserError(
                f"Gave up waiting for {what} after {self._seconds:g} seconds. Check that it runs "
                "and can be reached, or raise tfgail.train.wait_seconds."
            )
        if waited > _SECONDS_BEFORE_A_MESSAGE and what != self._said and not self._quiet:
            LOGGER.info("Waiting for %s, for up to %g seconds.", what, self._seconds)
            self._said = what


@contextlib.contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        action()
        while not done.wait(BEAT_SECONDS):
            action()

    thread = threading.Thread(target=repeat, name=UNSTOPPABLE, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_SECONDS_TO_STOP)


@contextlib.contextmanager
def beating(exchange: Exchange, note: Note) -> Iterator[None]:
    """Beats from a thread, however long the learner is busy."""
    beats = itertools.count()

    def beat() -> None:
        with contextlib.suppress(Lost, UserError):  # The learner's own calls report both.
            exchange.sizes()
            exchange.send(PULSE, note | {"beat": next(beats)})

    with _repeating(beat):
        yield


def dismiss(exchange: Exchange) -> None:
    """Tells the other roles to exit, if their server can be reached soon."""
    for waited in polls():
        with contextlib.suppress(Lost):
            exchange.sizes()
            return exchange.send(PULSE, {"ended": True})
        if waited > _SECONDS_TO_SAY_GOODBYE:
            return


class Listener:
    """`note` is the learner's latest, or None before the first."""

    def __init__(self, exchange: Exchange, seconds: float) -> None:
        self.note: Note | None = None
        self._exchange = exchange
        self._patience = Patience(seconds)

    def listen(self) -> None:
        """Raises `Ended`, or `UserError` once the learner has been silent for too long."""
        try:
            note = self._exchange.receive(PULSE)[0] if self._exchange.sizes()[PULSE] else self.note
        except Lost:
            return self._patience.waiting_for(f"the server at {self._exchange.link.address}")
        if note == self.note:
            return self._patience.waiting_for("the learner")
        if note and note.get("ended"):
            raise Ended
        self.note = note
        self._patience.renew()

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Breaks the block off, even within a slow simulator's step. The run's end is no error."""
        raised: list[BaseException] = []

        def listen() -> None:
            try:
                self.listen()
            except (Ended, UserError) as error:
                if not raised:
                    raised.append(error)
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

        def stop(*_: object) -> None:
            raise Ended

        signal.signal(signal.SIGUSR2, stop)
        with contextlib.suppress(Ended), _repeating(listen):
            yield
        if isinstance(raised[0], UserError):
            raise raised[0]

    def terms(self, own: Note) -> Note:
        """Waits for the learner's note, and refuses to go on if it disagrees with `own`."""
        note = next(self.note for _ in polls() if self.note)
        differences = "".join(
            f"\n  {name}: {value} here, {note['terms'].get(name)} there"
            for name, value in own.items()
            if value != note["terms"].get(name)
        )
        if differences:
            raise UserError(
                f"The learner at {self._exchange.link.address} runs another job. Give every role "
                f"the same gin files and flags.{differences}"
            )
        return note
