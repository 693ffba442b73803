"""Collectors, the evaluator and the server as processes of their own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import portpicker
import pytest

from benchmarks.quality import hosts
from tests.helpers import run_job
from tfgail import UserError
from tfgail.distributed import supervisor
from tfgail.envs.source import EnvSource

BRIEF = ["final_episodes = 5", "evaluations = 8", "eval_episodes = 2", "animation = False"]


def settings(*bindings):
    return [f"--gin_param=tfgail.train.{binding}" for binding in bindings]


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    pids = [int(pid) for path in tasks for pid in path.read_text().split()]
    return {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in pids}


def test_supervised_collectors_teach_ppo_and_one_that_dies_returns(tmp_path, caplog):
    killed = []

    def kill_one(_):
        if not killed:
            killed.append(next(pid for pid, line in children().items() if "\0collector\0" in line))
            os.kill(killed[0], signal.SIGKILL)

    brief = {"steps": 50_000, "evaluations": 0, "final_episodes": 5}
    summary = run_job("ppo", tmp_path, hooks=[kill_one], collectors=2, **brief)
    assert summary["return_mean"] > 200 and "simulate" not in summary["seconds"]
    assert "One collector process has died, and is restarted. Killed." in caplog.text
    assert not [line for line in children().values() if "\0collector\0" in line]
    assert not list(tmp_path.glob(".draft*"))


def test_a_process_that_keeps_dying_ends_the_run_with_its_own_message():
    with (
        pytest.raises(UserError, match=r"died 3 times\. the following arguments are required"),
        supervisor.supervised(["collector"], [], EnvSource("CartPole-v1")) as check,
    ):
        for _ in range(3000):
            check()
            time.sleep(0.01)


def test_a_run_on_five_hosts_outlives_each_role_and_a_cut_link(tmp_path, namespaces):
    flags = ["--gin_file=gail_dqn", "--gin_param=tfgail.DQNAgent.bc_steps = 500"]
    flags += settings(*BRIEF, "checkpoint_seconds = 0.3", "use_envpool = False")
    summary = hosts.survive(flags, 10_000, tmp_path, cut_seconds=7)
    logs = {path.stem: path.read_text() for path in tmp_path.glob("*.log")}
    assert summary["return_mean"] > 400 and summary["env_steps"] >= 10_000
    assert "Resuming" in logs["learner-2"] and "Waiting for" in "".join(logs.values())
    assert re.search(r"with 0 rounds.*with [1-9]\d* rounds", logs["server-4"], re.S)
    assert "Step " in logs["evaluator-1"]
    seeds = re.findall(r"from 4 of CartPole-v1, with seed (\d+)", "".join(logs.values()))
    assert len(set(seeds)) == len(seeds) >= 4
    assert not any("Traceback" in log for log in logs.values())


def test_the_default_server_is_closed_to_another_host(tmp_path, namespaces):
    def reaches(host, address):
        probe = f"import socket; socket.create_connection(({address!r}, 8008), 3)"
        command = ["ip", "netns", "exec", host, sys.executable, "-c", probe]
        return not subprocess.run(command, capture_output=True).returncode

    with hosts.network(2) as (there, here):
        for listen, wanted in (([], [True, False]), (["--listen=10.77.0.1"], [False, True])):
            log = tmp_path / f"{len(listen)}.log"
            server = hosts.start(
                ["server", "--gin_file=ppo", f"--root_dir={tmp_path}", *listen], log, here
            )
            while server.is_alive() and not (log.exists() and "Serving" in log.read_text()):
                time.sleep(0.05)
            found = [reaches(here, "127.0.0.1"), reaches(there, hosts.SERVER_ADDRESS)]
            server.terminate()
            server.join(10)
            assert found == wanted and server.exitcode == 130


def test_other_specs_are_turned_away_and_lonely_roles_give_up(tmp_path):
    port = portpicker.pick_unused_port()
    flags = [
        "--gin_file=ppo",
        f"--root_dir={tmp_path}/run",
        *settings("evaluations = 0", "use_envpool = False"),
    ]
    where = f"--server=localhost:{port}"
    commands = {
        "server": [f"--port={port}", *settings("wait_seconds = 60")],
        "learner": [where, *settings("wait_seconds = 60")],
        "collector": [where, "--env=Pendulum-v1"],
    }
    started = {r: hosts.start([r, *flags, *x], tmp_path / r) for r, x in commands.items()}
    started["collector"].join(60)
    for process in started.values():
        process.terminate()
        process.join(10)
    assert [process.exitcode for process in started.values()] == [130, 130, 2]
    said = (tmp_path / "collector").read_text()
    assert "environment: Pendulum-v1 here, CartPole-v1 there" in said and "shape=(3,)" in said
    assert not json.loads((tmp_path / "run/summary.json").read_text())["finished"]

    for role in ("collector", "learner"):
        started[role] = hosts.start(
            [role, *flags, where, *settings("wait_seconds = 1")], tmp_path / role
        )
    for role in ("collector", "learner"):
        started[role].join(60)
        assert started[role].exitcode == 2
        assert (
            f"Gave up waiting for the server at localhost:{port}" in (tmp_path / role).read_text()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --gin_file bc --collectors 2", "This one is supervised"),
        ("train --gin_file ppo --collectors=-1", "collectors must be a whole number"),
        ("collector --gin_file ppo --server http://a/", "HOST:PORT"),
        ("server --gin_file ppo --listen 0.0.0.0", "lo (127.0.0.1)"),
        ("server --gin_file ppo --port 70000", "from 1 to 65535"),
        ("server --gin_file ppo --port TAKEN", "Choose another --port"),
    ],
)
def test_mistakes(command, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = arguments.replace("TAKEN", str(taken.getsockname()[1]))
        assert message in command(*arguments.split(), status=2)
