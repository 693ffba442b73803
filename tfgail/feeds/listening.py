"""Who can reach a Reverb server. By itself it listens everywhere, without authentication."""

import contextlib
import fcntl
import os
import socket
import stat
from collections.abc import Iterator

from tfgail.core.errors import UserError

LOOPBACK = "lo"
_SIOCGIFADDR = 0x8915


def interfaces() -> dict[str, str]:
    """This machine's network interfaces that have an IPv4 address, and that address."""
    found = {}
    with socket.socket() as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(asker, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                found[name] = socket.inet_ntoa(answer[20:24])
    return found


def interface_named(text: str) -> tuple[str, str]:
    """The name and address of the interface that has `text` as either."""
    known = interfaces()
    for pair in known.items():
        if text.replace("localhost", LOOPBACK) in pair:
            return pair
    listed = ", ".join(f"{name} ({address})" for name, address in known.items())
    raise UserError(f"--listen must name one of this machine's interfaces, not {text!r}: {listed}.")


def check_free(port: int) -> None:
    """gRPC would share a port with another server, and each would get some of the clients."""
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from error


def sockets_on(port: int) -> Iterator[socket.socket]:
    """Yields a duplicate of each socket of this process whose own end has that port."""
    for name in os.listdir("/proc/self/fd"):
        try:
            if not stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                continue
            duplicate = socket.socket(fileno=os.dup(int(name)))
        except OSError:  # Closed since the listing
            continue
        with duplicate:
            is_internet = duplicate.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and duplicate.getsockname()[1] == port:
                yield duplicate


def is_listening(each: socket.socket) -> bool:
    return bool(each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def tie(port: int, interface: str = LOOPBACK) -> None:
    """Leaves the server reachable through one interface, and hangs up on whoever was quicker."""
    tied = 0
    try:
        for listener in filter(is_listening, sockets_on(port)):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
            tied += 1
        if not tied:
            raise OSError("its socket was not found")
    except OSError as error:
        raise UserError(
            f"Cannot restrict the Reverb server to the interface {interface} ({error}), so it "
            "stops before any data goes in. This needs Linux 5.7 or later, or the CAP_NET_RAW "
            "capability."
        ) from error
    for each in sockets_on(port):
        if not is_listening(each):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def bypass_proxy(host: str) -> None:
    """gRPC sends even localhost through `http_proxy`. It reads lower-case names only."""
    name, fallback = "no_grpc_proxy", "no_proxy"
    hosts = os.environ.get(name, os.environ.get(fallback, "")).split(",")
    os.environ[name] = ",".join(dict.fromkeys(filter(None, [*hosts, host])))
