"""Serves a policy to openpi's `WebsocketClientPolicy`: msgpack with arrays, over a WebSocket."""

import contextlib
import functools
import hmac
import ipaddress
import logging
import math
import socket
from http import HTTPStatus
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.export.conversation import ChunkSource, Conversation

KEY_VARIABLE = "TFGAIL_API_KEY"
# A message may hold this much beside the observation, such as cameras that the policy ignores.
_SPARE_BYTES = 2**24
_LOGGER = logging.getLogger("tfgail.server")
_LOGGER.setLevel(logging.CRITICAL)  # The library logs a traceback for each failed handshake.


def address_of(host: str, port: int, key: str | None) -> tuple[socket.AddressFamily, Any]:
    """Returns where to listen, and refuses an address that other machines reach without a key."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise UserError(f"--host {host!r} is not an address of this machine.") from error
    if not key and not ipaddress.ip_address(address[0]).is_loopback:
        raise UserError(
            f"Other machines can reach {host}, so clients must show a key. Put a secret in the "
            f"environment variable {KEY_VARIABLE}, and give it to the client as api_key."
        )
    return family, address


def open_server(source: ChunkSource, host: str, port: int, key: str | None) -> Any:
    """Returns a listening server, with `socket`, `serve_forever` and `shutdown`."""
    websockets = need("websockets.sync.server", "serve", "Serving a policy")
    msgpack = need("msgpack", "serve", "Serving a policy")
    family, address = address_of(host, port, key)
    try:
        listening = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from error
    numbers = sum(math.prod(x["shape"][1:]) for x in source.description["inputs"].values())
    return websockets.serve(
        functools.partial(_converse, source, msgpack),
        sock=listening,
        origins=[None],  # A browser always names the page's origin, and no other client does.
        process_request=functools.partial(_check_key, key) if key else None,
        compression=None,
        max_size=_SPARE_BYTES + 8 * numbers,
        max_queue=2,
        server_header=None,
        logger=_LOGGER,
    )


def _check_key(key: str, connection: Any, request: Any) -> Any:
    shown = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
    if hmac.compare_digest(shown, f"Api-Key {key}".encode(errors="replace")):
        return None
    return connection.respond(HTTPStatus.UNAUTHORIZED, "This server needs its api_key.\n")


def _converse(source: ChunkSource, msgpack: Any, connection: Any) -> None:
    from websockets.exceptions import ConnectionClosed

    conversation, packer = Conversation(source), msgpack.Packer(default=_packed)
    with contextlib.suppress(ConnectionClosed):
        connection.send(packer.pack(source.description))
        for message in connection:
            try:
                reply = packer.pack(conversation.answer(_request(msgpack, message)))
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                reply = str(error)  # The client raises an error for any reply that is text.
            connection.send(reply)


def _request(msgpack: Any, message: str | bytes) -> Any:
    try:
        return msgpack.unpackb(message, object_hook=_unpacked)
    # Bytes can be wrong in many ways, for each of which msgpack or NumPy has an exception.
    except Exception as error:
        raise ValueError(f"The message is not msgpack with NumPy arrays: {error!r}") from error


def _packed(array: np.ndarray) -> dict[bytes, Any]:
    parts = {b"dtype": array.dtype.str, b"shape": array.shape, b"data": array.tobytes()}
    return {b"__ndarray__": True, **parts}


def _unpacked(entries: dict[Any, Any]) -> Any:
    if b"__ndarray__" not in entries and b"__npgeneric__" not in entries:
        return entries
    dtype = np.dtype(entries[b"dtype"])
    if dtype.kind not in "biufSU":
        raise ValueError(f"an array holds {dtype}")
    if b"__npgeneric__" in entries:
        return entries[b"data"]
    return np.frombuffer(entries[b"data"], dtype).reshape(entries[b"shape"])
