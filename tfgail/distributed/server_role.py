"""The replay server as a process of its own."""

import contextlib
import functools
import time
from pathlib import Path

import reverb

from tfgail.core.errors import LOGGER, UserError, notice
from tfgail.distributed import exchange
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.distributed.heartbeat import HEARTBEAT_SECONDS, HeartbeatListener, RunEnded
from tfgail.feeds import listening, replay_table
from tfgail.feeds.server import Channel, call_here, running
from tfgail.runtime import checksums, files, interrupts
from tfgail.runtime.locks import locked

FORMAT_VERSION = 1
# So that every role hears of the end before the server goes.
_SECONDS_TO_LINGER = 8 * HEARTBEAT_SECONDS


def run_server(
    config: ClusterConfig, blocks: int | None, folder: Path, listen: str, port: int
) -> None:
    """Keeps the replay in `folder`, and exits when the learner ends the run."""
    interface, host = listening.interface_named(listen)
    listening.check_free(port)
    checkpoint, address = folder / "checkpoint", f"{host}:{port}"
    tables = exchange.tables() + ([replay_table.table(blocks)] if blocks else [])
    with locked(folder):
        files.remove_drafts(folder)
        saved = _sound(checkpoint, blocks) if blocks else None
        with running(tables, folder, saved, port=port, interface=interface):
            listener = HeartbeatListener(exchange.Exchange(address), config.wait_seconds)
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
                with contextlib.suppress(RunEnded):
                    while True:
                        due = time.monotonic() + max(config.checkpoint_seconds, HEARTBEAT_SECONDS)
                        while time.monotonic() < due:
                            interrupts.check()
                            listener.listen()
                            time.sleep(HEARTBEAT_SECONDS)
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
