"""Stores what a release of tfgail writes and does, for later versions to be tested against.

Run it with the Python of an environment in which that release is installed:

    RELEASE/bin/python tests/compatibility/make_fixtures.py NAME [RUN ...]

It writes releases/NAME/ beside this file, with the named runs of pinned_runs.py. Without any, it
stores them all, with the pipelines and a server. Never run it again for a release that is stored.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pinned_runs
import pinned_tasks
import tensorflow as tf
from pinned_pipelines import PIPELINES, Pipeline
from pinned_runs import RUNS, env_id
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment

import tfgail
from tfgail.cli.main import main

HERE = Path(__file__).resolve().parent


def command(*arguments, status=0):
    assert main(list(arguments)) == status, arguments


def record(task):
    """Records the script's episodes, and stores [T, B] inputs for exported models."""
    expert = f"--expert=pinned_tasks:{task}"
    command(
        "demos", "record", f"recordings/{task}", f"--env={env_id(task)}", expert, "--episodes=20"
    )
    with gymnasium.make(env_id(task)) as env:
        seen = [env.reset(seed=1000 + index)[0] for index in range(40)]
    actions = [getattr(pinned_tasks, task)(each) for each in seen[::-1]]
    rows = [
        each if isinstance(each, dict) else {"observation": each, "action": action}
        for each, action in zip(seen, actions, strict=True)
    ]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    np.savez(f"inputs/{task}.npz", **{k: x.reshape(5, 8, *x.shape[1:]) for k, x in columns.items()})


@contextlib.contextmanager
def in_a_copy():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(".", folder, dirs_exist_ok=True)
        with contextlib.chdir(folder):
            yield


def store_run(name):
    interrupt_after = pinned_tasks.steps_until_interrupt = RUNS[name].interrupt_after
    command("train", *pinned_runs.training_flags(name), status=130 if interrupt_after else 0)
    found = {"stored": pinned_runs.exported(name)}
    with in_a_copy():
        # The first release takes an overlay's unused settings for a change.
        found["reopened"] = pinned_runs.reopen(command, name, "--allow_changes")
    with in_a_copy():
        found["extended"] = pinned_runs.extend(command, name)
    return found


def store_pipeline(name):
    tf.keras.utils.set_random_seed(1)
    pipeline, frames = Pipeline(name), []
    agent = pipeline.agent
    agent.initialize()
    env = TFPyEnvironment(tfgail.load_environment(env_id(pipeline.task), num_envs=8, seed=0))
    DynamicStepDriver(env, agent.collect_policy, [frames.append], num_steps=160).run()
    frames = frames[-(agent.train_sequence_length or 16) - 4 : -4]
    experience = tf.nest.map_structure(lambda *steps: np.stack(steps, 1), *frames)
    Path("pipelines", name).mkdir(parents=True)
    np.savez(f"pipelines/{name}/experience.npz", *tf.nest.flatten(experience))
    pipeline.train(25)
    pipeline.checkpointer().save(agent.train_step_counter)
    pipeline.policy_checkpointer().save(agent.train_step_counter)
    if name == "gail_stock_dqn":
        tfgail.export_policy(agent.policy, "export")
    return {"stored": pipeline.behaviour(), "continued": pipeline.continued()}


def store_server():
    """Runs a server, a collector and a learner, and keeps the server's checkpoint."""
    with socket.create_server(("localhost", 0)) as free:
        port = free.getsockname()[1]
    flags = [*pinned_runs.training_flags("gail_td3"), "--root_dir=distributed"]
    program = Path(sys.executable).with_name("tfgail")
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    roles = [("server", f"--port={port}"), ("collector", f"--server=localhost:{port}")]
    processes = [subprocess.Popen([program, *role, *flags], env=environment) for role in roles]
    learner = [program, "learner", roles[1][1], *flags, "--root_dir=learner"]
    subprocess.run(learner, env=environment, check=True)
    assert [process.wait() for process in processes] == [0, 0]
    shutil.rmtree("learner")


def write_archive(path):
    """Archives the current folder, without anything that identifies the machine."""
    for events in list(Path().rglob("events.out.tfevents.*")):
        events.rename(events.with_name(events.name.replace(socket.gethostname(), "localhost")))
    private = [os.getcwd(), str(HERE), sys.prefix, str(Path(tfgail.__file__).parent)]
    for file in [*Path().rglob("run.json"), *Path().rglob("tfgail.json")]:
        text = file.read_text().replace(os.getcwd(), "/project").replace(str(HERE), "/project")
        file.write_text(text)
    with tarfile.open(path, "w:xz") as archive:
        for file in sorted(filter(Path.is_file, Path().rglob("*"))):
            assert not any(text.encode() in file.read_bytes() for text in private), file
            entry = tarfile.TarInfo(str(file))
            entry.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(entry, content)


def store_all(names):
    """Fills the current folder."""
    Path("inputs").mkdir()
    for task in sorted({RUNS[name].task for name in names or RUNS}):
        record(task)
    command("demos", "convert", "recordings/reach", "converted.npz")
    behaviour = {}
    if not names:
        store_server()
        behaviour["pipelines"] = {name: store_pipeline(name) for name in PIPELINES}
    behaviour["runs"] = {name: store_run(name) for name in names or RUNS}
    Path("behaviour.json").write_text(json.dumps(behaviour))


def make_fixtures(release, *names):
    target = HERE / "releases" / release
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        store_all(names)
        write_archive(target / "stored.tar.xz")


if __name__ == "__main__":
    make_fixtures(*sys.argv[1:])
