"""Keeps other machines from TensorFlow's port, through which anyone can run code in a worker."""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator, Sequence

from tfgail.core.errors import UserError, notice
from tfgail.feeds import interfaces
from tfgail.feeds.port_gate import admit_only_this_machine, gated_port


@contextlib.contextmanager
def closed_to_other_machines(own: str, workers: Sequence[str]) -> Iterator[None]:
    """Restricts the server that the block starts at `own`, if all `workers` are on this machine."""
    port = int(own.rpartition(":")[2])
    hosts = [_resolved(address.rpartition(":")[0].strip("[]")) for address in workers]
    addresses = {address for host in hosts for address in host}
    remote = {x for x in addresses if not ipaddress.ip_address(x).is_loopback}
    if not all(hosts) or not all(map(_is_this_machines, remote)):
        notice(f"Whoever reaches the port {port} can run code here, so use a private network.")
        yield
        return
    if sys.platform != "linux":
        raise UserError(
            "Several workers on one machine need Linux, which can close their ports to other "
            "machines. Unset TF_CONFIG, and set tfgail.train.replicas in its place."
        )
    os.environ["TF_GRPC_REUSE_PORT"] = "true"  # It shares the port with the gate.
    try:
        with gated_port(port, admits_this_machine=True):
            yield
            for descriptor in interfaces.listeners_on(port):
                with interfaces.borrowed(descriptor) as listener:
                    admit_only_this_machine(listener)
            if not remote:
                interfaces.bind_to_interface(port)
    except OSError as error:
        raise UserError(
            f"Cannot listen on the port {port} for this machine alone: {error}. If it is in use, "
            "put another in TF_CONFIG."
        ) from error


def _resolved(host: str) -> list[str]:
    try:
        return [str(info[4][0]) for info in socket.getaddrinfo(host, None)]
    except OSError:
        return []


def _is_this_machines(address: str) -> bool:
    """Only an address of this machine can be bound."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((address, 0))
        return True
    return False
