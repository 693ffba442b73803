"""Moves a gRPC server from its TCP port to a Unix socket that only this user can reach.

Reverb has no option for that. But gRPC accepts whatever its listening descriptor yields, so another
socket can take that descriptor's place.
"""

import contextlib
import ctypes
import itertools
import os
import re
import select
import socket
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfgail.feeds import interfaces

_EPOLL_CTL_ADD = 1
_SERVERS = itertools.count()
# Reverb samples straight from the table, with no copy, for a peer whose address has this in it.
_NAME = ":127.0.0.1:"


@contextlib.contextmanager
def moved_to_private_socket(port: int) -> Iterator[str]:
    """Closes the port, and yields the address that replaces it.

    The socket has no name in any folder. It is reached through /proc/PID/fd, which the kernel opens
    only to this user's processes.

    Raises:
        OSError: The server's socket was not found, or could not be replaced.
    """
    with contextlib.ExitStack() as stack:
        with socket.socket(socket.AF_UNIX) as private, tempfile.TemporaryDirectory() as folder:
            # The folder's own path may be longer than a socket's address can be.
            stack.callback(os.close, parent := os.open(folder, os.O_PATH))
            private.bind(path := f"/proc/self/fd/{parent}/{_NAME}")
            os.chmod(path, 0o600)
            stack.callback(os.close, handle := os.open(path, os.O_PATH))
            private.listen(socket.SOMAXCONN)
            private.setblocking(False)
            for descriptor in interfaces.listeners_on(port):
                _replace(descriptor, private)
        # gRPC remembers an address that has failed, so no two servers spell theirs alike.
        spelling = "".join(("//", "/.")[int(bit)] for bit in f"{next(_SERVERS):b}")
        yield f"unix:/proc/{os.getpid()}/fd{spelling}/{handle}"


def _replace(descriptor: int, new: socket.socket) -> None:
    """An epoll set forgets a socket that closes, so the new one is entered with the same data."""
    watchers = list(_epoll_entries(descriptor))
    os.dup2(new.fileno(), descriptor, inheritable=False)
    libc = ctypes.CDLL(None, use_errno=True)
    for epoll, events, data in watchers:
        event = struct.pack("=IQ", events | select.EPOLLIN, data)
        if libc.epoll_ctl(epoll, _EPOLL_CTL_ADD, descriptor, event):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _epoll_entries(descriptor: int) -> Iterator[tuple[int, int, int]]:
    """Yields each epoll set that watches the descriptor, with its events and its data."""
    inode = os.fstat(descriptor).st_ino
    entry = rf"tfd:\s+{descriptor} events:\s+(\w+) data:\s+(\w+).* ino:{inode:x}\b"
    for info in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):  # Closed since the listing
            if found := re.search(entry, info.read_text()):
                yield int(info.name), int(found[1], 16), int(found[2], 16)
