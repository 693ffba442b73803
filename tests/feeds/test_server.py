import os
import socket
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import reverb

from tests.helpers import ROOT
from tfgail.feeds.server import listening_sockets, serve


def test_items_cross_a_server_that_is_tied_to_loopback_and_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    item = {"a": np.arange(6).reshape(2, 3), "b": (np.float32([1.5]), ())}
    with pytest.raises(ZeroDivisionError), serve(reverb.Table.queue("t", 1)) as channel:
        devices = [
            listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            for listener in listening_sockets(channel.port)
        ]
        assert set(devices) == {b"lo\0"}
        channel.put(item)
        assert reverb.Client(f"localhost:{channel.port}").server_info(5)["t"].current_size == 1
        np.testing.assert_equal(channel.take(), [item])
        raise ZeroDivisionError
    assert not list(listening_sockets(channel.port))
    assert not list(tmp_path.iterdir())


TWO_HOSTS = """
import subprocess, sys, reverb
from tfgail.feeds.server import tie_to_loopback
other, server = sys.argv[1], reverb.Server([reverb.Table.queue("t", 1)])
def reached(host, *prefix):
    probe = f"import socket; socket.create_connection(({host!r}, {server.port}), 3)"
    return not subprocess.call([*prefix, sys.executable, "-c", probe])
before = reached("10.77.0.1", "ip", "netns", "exec", other)
tie_to_loopback(server.port)
print(before, reached("10.77.0.1", "ip", "netns", "exec", other), reached("localhost"))
server.stop()
"""


def test_another_host_is_refused(tmp_path):
    """Both hosts are network namespaces made here, joined to each other and to nothing else."""
    here, there = (f"tfgail-{os.getpid()}-{name}" for name in "ab")
    if subprocess.run(f"ip netns add {here}", shell=True, capture_output=True).returncode:
        pytest.skip("cannot make network namespaces")
    try:
        for command in (
            f"netns add {there}",
            f"-n {here} link add v0 type veth peer name v1 netns {there}",
            f"-n {here} addr add 10.77.0.1/30 dev v0",
            f"-n {there} addr add 10.77.0.2/30 dev v1",
            f"-n {here} link set lo up",
            f"-n {here} link set v0 up",
            f"-n {there} link set v1 up",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        command = ["ip", "netns", "exec", here, sys.executable, "-c", TWO_HOSTS, there]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True, timeout=120)
        assert output.split()[-3:] == ["True", "False", "True"]
    finally:
        for name in (here, there):
            subprocess.run(["ip", "netns", "delete", name])
