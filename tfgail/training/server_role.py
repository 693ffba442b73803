"""The replay server as a process of its own."""

import contextlib
import functools
import time
from pathlib import Path

import reverb

from tfgail.core import files, interrupts
from tfgail.core.errors import LOGGER, UserError, notice
from tfgail.feeds import exchange, listening, replay_table
from tfgail.feeds.pulse import BEAT_SECONDS, Ended, Listener
from tfgail.feeds.server import Channel, call_here, running
from tfgail.training import checksums
from tfgail.training.crew import online_feed
from tfgail.training.job import Job
from tfgail.training.run_folder import locked

FORMAT_VERSION = 1
# So that every role hears of the end before the server goes.
_SECONDS_TO_LINGER = 8 * BEAT_SECONDS


def serve(job: Job, listen: str, port: int) -> None:
    """Keeps the replay in ROOT/server, and exits when the learner ends the run."""
    assert job.feed is not None
    blocks = online_feed(job.feed()).replay_blocks
    interface, host = listening.interface_named(listen)
    listening.check_free(port)
    folder = Path(job.root_dir or f"runs/port{port}").expanduser() / "server"
    checkpoint, address = folder / "checkpoint", f"{host}:{port}"
    tables = exchange.tables() + ([replay_table.table(blocks)] if blocks else [])
    with locked(folder):
        files.remove_drafts(folder)
        saved = _sound(checkpoint, blocks) if blocks else None
        with running(tables, folder, saved, port=port, interface=interface):
            listener = Listener(exchange.Exchange(address), job.wait_seconds)
            client = reverb.Client(address)
            call = functools.partial(call_here, client)
            for name in exchange.NAMES:  # They belong to a moment that has passed.
                Channel(call, name).clear()
            held = client.server_info()[replay_table.REPLAY].current_size if blocks else 0
            LOGGER.info("Serving on %s, with %d rounds in the replay.", address, held)

            def save() -> None:
                if blocks:
                    with interrupts.uninterrupted(), files.replacing_folder(checkpoint) as draft:
                        Channel(call, replay_table.REPLAY).save(draft / "tables")
                        facts = {"format_version": FORMAT_VERSION, "blocks": blocks}
                        files.write_json(draft / "state.json", facts)
                        checksums.write(draft)

            try:
                with contextlib.suppress(Ended):
                    while True:
                        due = time.monotonic() + max(job.checkpoint_seconds, BEAT_SECONDS)
                        while time.monotonic() < due:
                            interrupts.check()
                            listener.listen()
                            time.sleep(BEAT_SECONDS)
                        save()
            finally:
                save()
            time.sleep(_SECONDS_TO_LINGER)


def _sound(checkpoint: Path, blocks: int) -> Path | None:
    if not checkpoint.exists():
        return None
    if not checksums.is_sound(checkpoint):
        notice(f"{checkpoint} is damaged, so the replay starts empty.")
        return None
    facts = files.read_json(checkpoint / "state.json", FORMAT_VERSION)
    if facts["blocks"] != blocks:
        raise UserError(f"{checkpoint} holds a replay of another size. Choose another --root_dir.")
    return checkpoint / "tables"
