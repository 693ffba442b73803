"""Restricts who can reach a Reverb server, which listens everywhere without authentication."""

import contextlib
import fcntl
import os
import socket
import stat
from collections.abc import Iterator

from tfgail.core.errors import UserError

LOOPBACK = "lo"
_SIOCGIFADDR = 0x8915


def ipv4_interfaces() -> dict[str, str]:
    """Returns the IPv4 address of each of this machine's network interfaces that has one."""
    found = {}
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                found[name] = socket.inet_ntoa(answer[20:24])
    return found


def find_interface(text: str) -> tuple[str, str]:
    """Returns the name and address of the interface that has `text` as its name or address."""
    known = ipv4_interfaces()
    for pair in known.items():
        if text.replace("localhost", LOOPBACK) in pair:
            return pair
    listed = ", ".join(f"{name} ({address})" for name, address in known.items())
    raise UserError(f"--listen must name one of this machine's interfaces, not {text!r}: {listed}.")


def check_port_free(port: int) -> None:
    """Refuses a port in use, which gRPC would share, splitting the clients between servers."""
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from error


def sockets_on(port: int) -> Iterator[socket.socket]:
    """Yields a duplicate of each socket of this process that has the given local port."""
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


def is_listening(sock: socket.socket) -> bool:
    return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def bind_to_interface(port: int, interface: str = LOOPBACK) -> None:
    """Binds the server's listening sockets to one interface, and closes earlier connections."""
    bound = 0
    try:
        for listener in filter(is_listening, sockets_on(port)):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
            bound += 1
        if not bound:
            raise OSError("its socket was not found")
    except OSError as error:
        raise UserError(
            f"Cannot restrict the Reverb server to the interface {interface} ({error}), so it "
            "stops before any data goes in. This needs Linux 5.7 or later, or the CAP_NET_RAW "
            "capability."
        ) from error
    for sock in sockets_on(port):
        if not is_listening(sock):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


def bypass_proxy(host: str) -> None:
    """Exempts a host from `http_proxy`, which gRPC applies even to localhost.

    gRPC reads only the lower-case environment variables.
    """
    name, fallback = "no_grpc_proxy", "no_proxy"
    hosts = os.environ.get(name, os.environ.get(fallback, "")).split(",")
    os.environ[name] = ",".join(dict.fromkeys(filter(None, [*hosts, host])))
