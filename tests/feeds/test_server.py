import socket
import tempfile

import numpy as np
import pytest
import reverb

from tfgail.feeds import interfaces
from tfgail.feeds.server import local_server, serve_table


def test_items_cross_a_server_that_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    item = {"a": np.arange(6).reshape(2, 3), "b": (np.float32([1.5]), ())}
    with pytest.raises(ZeroDivisionError), serve_table(reverb.Table.queue("t", 1)) as client:
        client.put(item)
        np.testing.assert_equal(client.take(), [item])
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())


def test_a_server_is_tied_to_loopback_and_stops():
    with local_server([reverb.Table.queue("t", 1)]) as server:
        devices = {
            listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            for listener in interfaces.sockets_on(server.port)
        }
        assert devices == {b"lo\0"}
    assert not list(interfaces.sockets_on(server.port))


def test_whoever_connects_before_the_tie_is_cut_off():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address, 5) as early, listener.accept()[0]:
            interfaces.bind_to_interface(address[1])
            assert early.recv(1) == b""
