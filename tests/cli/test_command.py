import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from tests import helpers
from tests.helpers import ROOT, served

COMMAND = [sys.executable, str(ROOT / "train_eval.py")]


def call(*arguments, **options):
    return subprocess.run([*map(str, arguments)], capture_output=True, text=True, **options)


def test_help_does_not_import_tensorflow():
    result = call(sys.executable, "-X", "importtime", ROOT / "train_eval.py", "--help")
    assert result.returncode == 0 and "--gin_file" in result.stdout
    assert "argparse" in result.stderr and "tensorflow" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "--gin_file"), (["--gin_file", "bc.gin", "--steps", "1.5"], "--steps")],
)
def test_a_bad_flag_is_one_line(arguments, message):
    result = call(*COMMAND, *arguments)
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1


def test_a_misfit_is_one_message_with_both_shapes(tmp_path):
    demos = helpers.save_npz(tmp_path / "d.npz", helpers.random_demonstrations(truncated=True))
    result = call(
        *COMMAND, "--gin_file=gail_ppo.gin", "--env=CartPole-v1", "--demos", demos, cwd=tmp_path
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("tfgail: error: ")
    assert "(2,)" in result.stderr and "(4,)" in result.stderr
    assert not (tmp_path / "runs").exists()


def test_an_interrupt_saves_exports_and_leaves_nothing_behind(tmp_path):
    scratch, root = tmp_path / "tmp", tmp_path / "mon éssai"
    scratch.mkdir()
    closed = socket.create_server(("localhost", 0))  # A proxy that never answers
    process = subprocess.Popen(
        [
            *COMMAND,
            "--gin_file=ppo.gin",
            "--steps=1e9",
            f"--root_dir={root}",
            "--gin_bindings=tfgail.train.checkpoint_seconds=1",
        ],
        env=os.environ
        | {"TMPDIR": str(scratch), "http_proxy": f"http://localhost:{closed.getsockname()[1]}"},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        while process.poll() is None and not list(root.glob("checkpoints/step-*")):
            time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
        _, errors = process.communicate(timeout=60)
    finally:
        process.kill()
        closed.close()
    assert process.returncode == 130 and "Traceback" not in errors
    summary = json.loads((root / "summary.json").read_text())
    assert not summary["finished"] and summary["env_steps"] > 0
    assert served(root / "policy", np.zeros((1, 4))).shape == (1,)
    assert not [path for path in scratch.iterdir() if path.name != "__pycache__"]
    assert (
        not list(root.rglob(".draft*")) and "has not finished" in (root / "report.html").read_text()
    )


def test_the_wheel_runs_the_default_job_from_any_folder(tmp_path):
    source, site, elsewhere = (tmp_path / name for name in ("source", "site", "elsewhere"))
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    elsewhere.mkdir()
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    call(*pip, "--target", site, source, check=True)
    shutil.rmtree(source)
    options = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "import tfgail; print(tfgail)", **options).stdout

    result = call(site / "bin" / "tfgail", "train", "--gin_file", "gail_ppo.gin", **options)
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stderr.splitlines() if line.strip() and "steps/s" not in line]
    assert [line for line in lines if not line.startswith("  ")] == [
        "tfgail: No --demos given: using script-generated demonstrations of CartPole-v1.",
        "tfgail: Expected cost, timed on this machine:",
    ]
    summary = json.loads((elsewhere / "runs/gail_ppo_CartPole-v1_seed0/summary.json").read_text())
    assert summary["return_mean"] >= 475 and summary["history"][0]["step"] == 0
    assert "data:image/gif" in next(elsewhere.glob("runs/*/report.html")).read_text()
    assert (site / "tfgail/gin_configs/tasks/babyai_goto_local.gin").exists()
