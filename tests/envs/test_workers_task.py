"""Worker processes run the task that the program set up, only where they pay, and end with it."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tfgail.envs.source import EnvSource
from tfgail.envs.worker_pool import WorkerPool
from tfgail.training import env_processes

TASK = """
import logging
from gymnasium.envs.classic_control import CartPoleEnv
import settings_of_task

LOG = logging.getLogger(__name__)

class Paying(CartPoleEnv):
    bonus = 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, settings_of_task.PAY["step"] + self.bonus, *rest
"""


@pytest.fixture
def task(tmp_path, monkeypatch):
    (tmp_path / "paying_task.py").write_text(TASK)
    (tmp_path / "settings_of_task.py").write_text("PAY = {'step': 1}")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("paying_task")
    del sys.modules["paying_task"], sys.modules["settings_of_task"]


def test_what_the_program_has_changed_is_found(task, monkeypatch):
    changes = {
        "settings_of_task.PAY": lambda x: x.setitem(task.settings_of_task.PAY, "step", 5),
        "paying_task.Paying": lambda x: x.setattr(task.Paying, "bonus", 3),
    }
    with contextlib.closing(WorkerPool()) as pool:
        assert pool.start(EnvSource(task.Paying), 2) is None
        for name, change in changes.items():
            with monkeypatch.context() as patch, contextlib.closing(pool.vector(2)) as vector:
                change(patch)
                assert vector.difference() == name


def test_waiting_for_a_core_is_not_taken_for_a_simulator_that_waits():
    cores, times = os.sched_getaffinity(0), []
    os.sched_setaffinity(0, {min(cores)})
    rival = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        start = time.perf_counter()
        with env_processes._timed(times):
            until = time.thread_time() + 0.05
            while time.thread_time() < until:
                pass
        elapsed = time.perf_counter() - start
        with env_processes._timed(times):
            time.sleep(0.02)
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, cores)
    (busy_wall, busy_cpu), (idle_wall, idle_cpu) = times
    assert busy_wall < 1.2 * busy_cpu and elapsed > 1.3 * 0.05
    assert idle_wall > 0.015 > idle_cpu


PARENT = """
import ctypes, os
from gymnasium.envs.classic_control import CartPoleEnv
from tfgail.envs.source import EnvSource
from tfgail.envs.worker_pool import WorkerPool

class Hanging(CartPoleEnv):
    def reset(self, seed=None, options=None):
        if seed:
            print(os.getpid(), flush=True)
            ctypes.PyDLL(None).sleep(60)  # It keeps the interpreter's lock.
        return super().reset(seed=seed)

pool = WorkerPool()
pool.start(EnvSource(Hanging), 2)
pool.vector(2).reset(seed=0)
"""


def test_a_hung_worker_ends_with_its_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()

    def is_running():
        with contextlib.suppress(OSError):
            return Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        return False

    deadline = time.monotonic() + 5
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.01)
    if survived := is_running():
        os.kill(worker, signal.SIGKILL)
    assert not survived
