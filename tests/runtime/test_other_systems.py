"""What works where Reverb has no build and Linux's own calls are missing, as on macOS."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from tests.helpers import ROOT

# Every Python that the test starts runs this first, worker processes included.
HIDING = """
import ctypes, fcntl, os, resource, sys, traceback

sys.modules["reverb"] = sys.modules["rlds"] = None
del os.memfd_create, os.sched_getaffinity, os.sched_setaffinity, os.O_PATH
del fcntl.F_SETSIG, resource.RUSAGE_THREAD

def refuse(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] == "renameat2":
        raise AttributeError(arguments[1])
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc/"):
        callers = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)]
        if not any(str(name).startswith("psutil") for name in callers):  # It knows each system.
            raise FileNotFoundError(arguments[0])

sys.addaudithook(refuse)
"""
PROGRAM = """
import contextlib, io, json
import numpy as np
import tfgail
from tfgail.cli.main import main

def command(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        return main(list(arguments)), errors.getvalue()

found = {
    name: command(*line.split())
    for name, line in {
        "replay": "train --gin_file gail_sac.gin --env Pendulum-v1 --root_dir refused",
        "dagger": "train --gin_file dagger.gin --root_dir refused",
        "collectors": "train --gin_file gail_ppo.gin --collectors 2 --root_dir refused",
        "server": "server --gin_file gail_ppo.gin --root_dir refused",
    }.items()
}
short = {"final_episodes": 4, "evaluations": 1, "animation": False, "recorded_episodes": 20}
clone = tfgail.train("bc.gin", root_dir="clone", steps=500, contest=False, **short)
gail = tfgail.train(
    ["gail_ppo.gin", "from_scratch.gin"], "tfgail.RolloutFeed.rollout_steps = 16", root_dir="gail",
    steps=600, use_envpool=False, env_processes=2, **short
)
found |= {"clone": clone.summary["return_mean"], "gail": gail.summary["env_steps"]}
found["eval"] = command("eval", "clone", "--episodes", "2")
found["export"] = command("export", "clone", "--format", "tflite", "--output", "clone.tflite")
found["arrays"] = len(tfgail.load_demonstrations([tfgail.Episode(np.eye(3), [0, 1])]))
print("\\n" + json.dumps(found))
"""


@pytest.mark.slow
def test_one_process_trains_exports_and_serves_and_the_rest_is_refused_at_the_start(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDING)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout.splitlines()[-1])
    for name in ("replay", "dagger", "collectors", "server"):
        status, message = found[name]
        assert status == 2 and "needs Reverb" in message and message.count("\n") == 1
    assert not (tmp_path / "refused").exists()
    assert found["clone"] > 400 and found["gail"] >= 600 and found["arrays"] == 1
    assert found["eval"][0] == found["export"][0] == 0 and (tmp_path / "clone.tflite").exists()

    serve = "from tfgail.cli.main import main; main(['serve', 'clone', '--port', '0'])"
    with subprocess.Popen(
        [sys.executable, "-c", serve],
        cwd=tmp_path,
        env=variables,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            port = re.search(r"ws://127.0.0.1:(\d+)", server.stdout.readline())[1]
            client = WebsocketClientPolicy("127.0.0.1", int(port))
            leaning_right = np.float32([0, 0, 0.1, 0.5])
            assert client.infer({"observation": leaning_right})["actions"][0] == 1
        finally:
            server.kill()
