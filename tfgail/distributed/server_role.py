"""The main loop of a stand-alone Reverb server."""

import contextlib
import functools
import time
from pathlib import Path

from tfgail.core.errors import LOGGER, UserError, notice
from tfgail.distributed import exchange
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.distributed.heartbeat import HEARTBEAT_SECONDS, HeartbeatListener, RunEnded
from tfgail.feeds import interfaces, replay_table
from tfgail.feeds.server import TableClient, call_in_process, local_server
from tfgail.runtime import checksums, files, interrupts
from tfgail.runtime.locks import locked
from tfgail.runtime.optional_reverb import need_reverb, reverb

FORMAT_VERSION = 1
# The server stays up this long, so that every role receives the shutdown message.
_LINGER_SECONDS = 8 * HEARTBEAT_SECONDS


def run_server(config: ClusterConfig, blocks: int, folder: Path, listen: str, port: int) -> None:
    """Serves the run's tables until the learner shuts it down.

    Args:
        config: The cluster's settings.
        blocks: The replay's capacity in rounds, or 0 if the run has no replay.
        folder: Where the replay's checkpoint is kept.
        listen: The name or address of the network interface to listen on.
        port: The port to listen on.
    """
    need_reverb("A server", "start it on such a machine")
    interface, host = interfaces.find_interface(listen)
    interfaces.check_port_free(port)
    checkpoint, address = folder / "checkpoint", f"{host}:{port}"
    tables = exchange.tables() + ([replay_table.table(blocks)] if blocks else [])
    with locked(folder):
        files.remove_drafts(folder)
        saved = _valid_checkpoint(checkpoint, blocks) if blocks else None
        with local_server(tables, folder, saved, port=port, interface=interface):
            listener = HeartbeatListener(exchange.Exchange(address), config.wait_seconds)
            client = reverb.Client(address)
            call = functools.partial(call_in_process, client)
            for name in exchange.NAMES:  # Their restored items are stale.
                TableClient(call, name).clear()
            size = client.server_info()[replay_table.REPLAY].current_size if blocks else 0
            LOGGER.info("Serving on %s, with %d rounds in the replay.", address, size)

            def save() -> None:
                if blocks:
                    with interrupts.uninterrupted(), files.replacing_folder(checkpoint) as draft:
                        TableClient(call, replay_table.REPLAY).save(draft / "tables")
                        record = {"format_version": FORMAT_VERSION, "blocks": blocks}
                        files.write_json(draft / "state.json", record)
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
            time.sleep(_LINGER_SECONDS)


def _valid_checkpoint(checkpoint: Path, blocks: int) -> Path | None:
    if not checkpoint.exists():
        return None
    if not checksums.verify(checkpoint):
        notice(f"{checkpoint} is damaged, so the replay starts empty.")
        return None
    record = files.read_json(checkpoint / "state.json", FORMAT_VERSION)
    if record["blocks"] != blocks:
        raise UserError(f"{checkpoint} holds a replay of another size. Choose another --root_dir.")
    return checkpoint / "tables"
