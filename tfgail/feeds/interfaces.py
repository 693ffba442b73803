"""Restricts a gRPC server, which listens everywhere without authentication, to one interface."""

import contextlib
import fcntl
import os
import socket
import stat
from collections.abc import Iterator

from tfgail.core.errors import UserError
from tfgail.feeds.port_gate import is_gate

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


def listeners_on(port: int) -> list[int]:
    """Returns the descriptors with which a server of this process listens on the port.

    Raises:
        OSError: There are none.
    """
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # Closed since the listing
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with borrowed(descriptor) as sock:
                    found += [descriptor] * _is_server_on(sock, port)
    if not found:
        raise OSError("its socket was not found")
    return found


@contextlib.contextmanager
def borrowed(descriptor: int) -> Iterator[socket.socket]:
    """Yields the socket behind another library's descriptor, and leaves it open."""
    sock = socket.socket(fileno=descriptor)
    try:
        yield sock
    finally:
        sock.detach()


def _is_server_on(sock: socket.socket, port: int) -> bool:
    if sock.family not in (socket.AF_INET, socket.AF_INET6) or sock.getsockname()[1] != port:
        return False
    return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)) and not is_gate(sock)


def bind_to_interface(port: int, interface: str = LOOPBACK) -> None:
    """Binds the server's listening sockets to one interface.

    Raises:
        OSError: It has none, or this needs Linux 5.7 or the CAP_NET_RAW capability.
    """
    for descriptor in listeners_on(port):
        with borrowed(descriptor) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())


def bypass_proxy(host: str) -> None:
    """Exempts a host from `http_proxy`, which gRPC applies even to localhost.

    gRPC reads only the lower-case environment variables.
    """
    name, fallback = "no_grpc_proxy", "no_proxy"
    hosts = os.environ.get(name, os.environ.get(fallback, "")).split(",")
    os.environ[name] = ",".join(dict.fromkeys(filter(None, [*hosts, host])))
