"""Holds a port before a gRPC server opens it, so that it is at no moment open to everyone.

gRPC listens on every interface, with SO_REUSEPORT. Sockets that share a port in that way form a
group, in which a small program picks the one that gets each new connection. The gate is the group's
first member, picks itself, and drops whatever it gets.
"""

import contextlib
import ctypes
import errno
import socket
import struct
from collections.abc import Iterator

_SO_ATTACH_FILTER, _SO_ATTACH_REUSEPORT_CBPF = 26, 51
# Classic BPF instructions are (operation, jump if true, jump if false, constant).
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_INTERFACE_INDEX, _LOOPBACK_INDEX = 0xFFFFF008, 1
_GATE, _SERVER = 0, 1
_DROP, _KEEP = 0, 0xFFFFFFFF
# The descriptors of the gates that are open now.
_GATES: set[int] = set()


@contextlib.contextmanager
def gated_port(port: int = 0, *, admits_this_machine: bool = False) -> Iterator[int]:
    """Yields the port, on which no server receives a connection until the block ends.

    Args:
        port: The port, or 0 for any free one.
        admits_this_machine: Whether the server does receive those that come through loopback.

    Raises:
        OSError: The port is in use.
    """
    is_held, families = False, [socket.AF_INET6, socket.AF_INET]
    if admits_this_machine:  # A gate for IPv4 alone would outrank a server for both kinds.
        families = [socket.AF_INET6 if _grpc_uses_ipv6() else socket.AF_INET]
    with contextlib.ExitStack() as stack:
        for family in families:
            try:
                gate = stack.enter_context(socket.socket(family))
            except OSError as error:
                if error.errno == errno.EAFNOSUPPORT:  # gRPC then does without IPv6 too.
                    continue
                raise
            if family == socket.AF_INET6:
                gate.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
            gate.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            # The first is bound before it shares the port, which proves that nobody else has it.
            gate.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, is_held)
            gate.bind(("", port))
            gate.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
            port = gate.getsockname()[1]
            _GATES.add(descriptor := gate.fileno())
            stack.callback(_GATES.discard, descriptor)
            _attach(gate, _SO_ATTACH_FILTER, [(_RETURN, 0, 0, _DROP)])
            gate.listen()
            choice = _by_origin(_SERVER if admits_this_machine else _GATE, _GATE)
            _attach(gate, _SO_ATTACH_REUSEPORT_CBPF, choice)
            is_held = True
        yield port


def _grpc_uses_ipv6() -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as probe:
        probe.bind(("::1", 0))
        return True
    return False


def is_gate(sock: socket.socket) -> bool:
    return sock.fileno() in _GATES


def admit_only_this_machine(listener: socket.socket) -> None:
    """Drops all but the traffic through loopback, which carries that to any local address."""
    _attach(listener, _SO_ATTACH_FILTER, _by_origin(_KEEP, _DROP))


def _by_origin(local: int, remote: int) -> list[tuple[int, int, int, int]]:
    return [
        (_LOAD, 0, 0, _INTERFACE_INDEX),
        (_JUMP_IF_EQUAL, 0, 1, _LOOPBACK_INDEX),
        (_RETURN, 0, 0, local),
        (_RETURN, 0, 0, remote),
    ]


def _attach(sock: socket.socket, option: int, program: list[tuple[int, int, int, int]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *x) for x in program))
    sock.setsockopt(
        socket.SOL_SOCKET, option, struct.pack("HP", len(program), ctypes.addressof(code))
    )
