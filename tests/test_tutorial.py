"""The commands and programs of docs/tutorial.md and docs/deployment.md, in their order."""

import contextlib
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np

from tests.helpers import ROOT
from tfgail import load_demonstrations

# The first run must learn the task, and the second need only read both sources.
BRIEF = {"run": "--steps=1500", "corrected": "--steps=1"}
SMALL = "train.contest = False", "FlowAgent.integration_steps = 2", "FlowAgent.blocks = 1"
QUICK = [f"--gin_param=tfgail.{binding}" for binding in SMALL]


def follow(page, command, names):
    """Runs the page's blocks, but for the first program of the tutorial, which is saved."""
    text = (ROOT / "docs" / page).read_text()
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python" and not Path("arm.py").exists():
            Path("arm.py").write_text(block)
        elif language == "python":
            exec(block, names)
        for program, *arguments in map(shlex.split, block.splitlines() * (language == "sh")):
            if program == "python":
                script, _, output = arguments
                with open(output, "w") as file, contextlib.redirect_stdout(file):
                    runpy.run_path(script, run_name="__main__")
            else:
                more = [BRIEF[arguments[-1]], *QUICK] if arguments[0] == "train" else []
                command(*arguments, *more)


def test_the_tutorial_and_the_deployment_page_work_as_written(command, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("arm", "tfgail_runner"):
        monkeypatch.setitem(sys.modules, module, None)
        monkeypatch.delitem(sys.modules, module)
    follow("tutorial.md", command, names := {})
    assert names["done"] and names["runner"].novelty < 1
    names["runner"].reset()
    names["runner"].act(np.radians(names["robot"].reset(seed=100)[0]))
    assert names["runner"].novelty > 1
    (measured,) = json.loads(Path("run/evaluations.json").read_text())["evaluations"]
    assert measured["success_rate"] > 0.8 and measured["alarms"]["in_successes"] <= 4
    assert len(load_demonstrations("corrections")) > 10

    follow("deployment.md", command, names := {})
    assert (names["action"].numpy() > -60).all() and Path("policy.tflite").exists()
