import contextlib
import os
import socket
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import reverb

from tfgail import UserError
from tfgail.feeds import interfaces
from tfgail.feeds.server import local_server, private_server, serve_table


def accepts(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 0.05):
        return True
    return False


@pytest.fixture
def starts(monkeypatch):
    """Each server's port, and whether it accepted a connection as soon as Reverb had opened it."""
    found, start = [], reverb.Server

    def started(*arguments):
        server = start(*arguments)
        found.append((server.port, accepts(server.port)))
        return server

    monkeypatch.setattr(reverb, "Server", started)
    return found


def test_items_cross_a_server_that_leaves_nothing_behind(tmp_path, monkeypatch):
    (deep := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    item = {"a": np.arange(6).reshape(2, 3), "b": (np.float32([1.5]), ())}
    with pytest.raises(ZeroDivisionError), serve_table(reverb.Table.queue("t", 1)) as client:
        client.put(item)
        np.testing.assert_equal(client.take(), [item])
        raise ZeroDivisionError
    assert not list(deep.iterdir())


def test_a_client_of_an_earlier_server_does_not_hinder_the_next(tmp_path):
    clients = []
    for index in range(3):
        with serve_table(reverb.Table.queue("t", 1)) as client:
            client.save(tmp_path / str(index))  # This call does not wait for a connection.
        with pytest.raises(UserError):
            client.save(tmp_path / "late")
        clients.append(client)


def test_the_server_of_one_process_accepts_nobody_on_its_port_at_any_moment(starts):
    with serve_table(reverb.Table.queue("t", 1)) as client:
        ((port, accepted_at_first),) = starts
        client.put([np.ones(2)])
        assert not accepted_at_first and not accepts(port)
        np.testing.assert_equal(client.take(), [[np.ones(2)]])


@pytest.mark.skipif(os.geteuid(), reason="only root can start a process as another user")
def test_a_private_server_admits_this_users_processes_and_no_others():
    program = (
        "import os, socket, sys; client = socket.socket(socket.AF_UNIX); "
        "os.setuid(int(sys.argv[1])); sys.exit(client.connect_ex(sys.argv[2]))"
    )
    with private_server([reverb.Table.queue("t", 1)]) as address:
        own, other = (
            subprocess.call([sys.executable, "-c", program, user, address.removeprefix("unix:")])
            for user in ("0", "65534")
        )
    assert (own, os.strerror(other)) == (0, "Permission denied")


def test_a_shared_server_accepts_nobody_until_it_is_tied_to_loopback(starts):
    with local_server([reverb.Table.queue("t", 1)]) as server:
        assert starts == [(server.port, False)] and accepts(server.port)
        for descriptor in interfaces.listeners_on(server.port):
            with interfaces.borrowed(descriptor) as listener:
                assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\0"
    assert not accepts(server.port)
