"""Who can reach a worker's port, between two network namespaces that the test makes."""

import concurrent.futures
import contextlib
import ctypes
import os
import socket

import pytest

from benchmarks.quality import hosts
from tfgail.distributed.worker_port import closed_to_other_machines

PORT = 2222


def on(host, function, *arguments):
    """Calls the function in a new thread that has entered the host's namespace."""

    def call():
        with open(f"/run/netns/{host}") as namespace:
            assert not ctypes.CDLL(None).setns(namespace.fileno(), 0)
        return function(*arguments)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def reaches(address):
    with contextlib.suppress(OSError), socket.create_connection((address, PORT), 0.2):
        return True
    return False


@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize(
    ("own", "other", "is_open"),
    [
        ("127.0.0.1", "127.0.0.1", False),
        (hosts.SERVER_ADDRESS, hosts.SERVER_ADDRESS, False),
        (hosts.SERVER_ADDRESS, "10.77.0.2", True),
    ],
)
def test_other_machines_reach_it_only_if_one_is_a_worker(monkeypatch, own, other, is_open):
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def serve(outsider):
        def who():
            return reaches(own), on(outsider, reaches, hosts.SERVER_ADDRESS)

        workers = [f"{own}:{PORT}", f"{other}:{PORT + 1}"]
        with contextlib.ExitStack() as stack:
            with closed_to_other_machines(workers[0], workers):
                # This listens as gRPC does.
                options = {"family": socket.AF_INET6, "dualstack_ipv6": True, "reuse_port": True}
                stack.enter_context(socket.create_server(("", PORT), **options))
                at_first = who()
            return at_first, who()

    with hosts.network(2) as (outsider, machine):
        assert on(machine, serve, outsider) == ((True, is_open),) * 2
