"""Runs the roles on separate hosts, kills each in turn, and cuts a link.

    python -m benchmarks.quality.hosts

The hosts are network namespaces, joined to each other and to nothing else, so this needs root.
"""

import contextlib
import ctypes
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import harness

STEPS = {"gail_ppo": 300_000, "gail_dqn": 60_000}
SERVER_ADDRESS = "10.77.0.1"
ROLES = ("collector", "evaluator", "learner", "collector", "server")


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


@contextlib.contextmanager
def network(count: int) -> Iterator[list[str]]:
    """Yields the hosts' names. Each has an `eth0`, and the last has `SERVER_ADDRESS`."""
    hosts = [f"tfgail-{os.getpid()}-{index}" for index in range(count)]
    with contextlib.ExitStack() as stack:
        for number, host in enumerate(reversed(hosts), 1):
            ip(f"netns add {host}")
            stack.callback(ip, f"netns delete {host}")
            if number == 1:
                ip(f"-n {host} link add eth0 type bridge")
            else:
                ip(f"-n {host} link add eth0 type veth peer name v{number} netns {hosts[-1]}")
                ip(f"-n {hosts[-1]} link set v{number} master eth0 up")
            ip(f"-n {host} addr add 10.77.0.{number}/24 dev eth0")
            for interface in ("lo", "eth0"):
                ip(f"-n {host} link set {interface} up")
        yield hosts


def _command(arguments: list[str], log: Path, host: str | None, variables: dict[str, str]) -> None:
    from tfgail.cli.main import main

    if host and ctypes.CDLL(None).setns(os.open(f"/run/netns/{host}", os.O_RDONLY), 0):
        sys.exit(f"Cannot enter {host}")
    os.environ.update(variables)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    sys.exit(main(arguments))


def forkserver() -> Any:
    """Its processes are forked from one that has imported TensorFlow, which saves seconds."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tfgail.api"])
    return context


def start(arguments: Sequence[Any], log: Path, host: str | None = None, **variables: str) -> Any:
    """Runs `tfgail` in a process of its own."""
    words = [str(argument) for argument in arguments]
    process = forkserver().Process(target=_command, args=(words, log, host, variables), daemon=True)
    process.start()
    return process


def saved_step(root: Path) -> int:
    return max((int(path.name[5:]) for path in root.glob("checkpoints/step-*")), default=0)


def survive(flags: Sequence[str], steps: int, folder: Path, cut_seconds: float) -> dict[str, Any]:
    """Returns the summary. Each role's output is in `folder`, as ROLE-N.log."""
    flags = [*flags, f"--steps={steps}", "--collectors=2", f"--root_dir={folder / 'run'}"]
    with network(len(ROLES)) as hosts, contextlib.ExitStack() as stack:

        def launch(index: int) -> Any:
            role = ROLES[index]
            where = "--listen=eth0" if role == "server" else f"--server={SERVER_ADDRESS}"
            process = start([role, *flags, where], folder / f"{role}-{index}.log", hosts[index])
            stack.callback(process.kill)
            return process

        processes = [launch(index) for index in range(len(ROLES))]
        for number, fault in enumerate(("collector", "link", "learner", "server"), 1):
            while saved_step(folder / "run") < steps * number / 7:
                if not all(process.is_alive() for process in processes):
                    raise RuntimeError(f"A role exited before the {fault}'s turn; see {folder}")
                time.sleep(0.02)
            if fault == "link":
                ip(f"-n {hosts[ROLES.index('learner')]} link set eth0 down")
                time.sleep(cut_seconds)
                ip(f"-n {hosts[ROLES.index('learner')]} link set eth0 up")
                continue
            while fault == "server" and not any(folder.glob("run/server/checkpoint")):
                if not any(folder.glob("run/checkpoints/*/priorities.npz")):  # No replay
                    break
                time.sleep(0.02)
            index = ROLES.index(fault)
            processes[index].kill()
            processes[index].join()
            processes[index] = launch(index)
        processes[ROLES.index("learner")].join(900)
        for role, process in zip(ROLES, processes, strict=True):
            process.join(15)
            if process.exitcode != 0:
                raise RuntimeError(f"The {role}'s exit status is {process.exitcode}; see {folder}")
    return json.loads((folder / "run/summary.json").read_text())


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    flags = [f"--gin_file={trial.row}", "--gin_file=from_scratch", f"--seed={trial.seed}"]
    flags += [f"--gin_param={x}" for x in ("tfgail.train.checkpoint_seconds=1", *options.gin_param)]
    with tempfile.TemporaryDirectory() as folder:
        return {"return": survive(flags, STEPS[trial.row], Path(folder), 30)["return_mean"]}


if __name__ == "__main__":
    # A forked process finds `_command` by the name of its module, which cannot be __main__.
    from benchmarks.quality import hosts

    options = harness.parser(__doc__, STEPS).parse_args()
    record = harness.complete(hosts.measure, harness.trials(options), options)
    lines = ([row, harness.by_seed(record.of(row), "return", ".1f")] for row in options.rows)
    print(harness.table(["Run", "Return by seed"], lines))
