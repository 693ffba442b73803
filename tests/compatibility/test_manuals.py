"""The programs and commands that each release's documentation shows still work.

They run as they were written, but for a few steps. `manual.py` stores them.
"""

import functools
import json
import pickle
import re
import shlex
from pathlib import Path

import gin
import numpy as np
import pytest

import tfgail
from tests import helpers
from tests.training.test_api import word_logs
from tfgail.cli import demos, roles, runs, train
from tfgail.cli.main import main
from tfgail.config import presets
from tfgail.data.builtin import builtin_demonstrations

pytestmark = pytest.mark.usefixtures("plain_graphs")

MANUALS = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("releases/*/manual.json"))
}
# An all but untrained policy would seem frozen, and the contest would give it noise and a state.
BRIEF = {"contest": False, "steps": 32, "evaluations": 0, "final_episodes": 0, "animation": False}
SMALL = ["tfgail.PPOAgent.bc_steps = 2", "tfgail.RolloutFeed.rollout_steps = 4"]


def blocks(manual, pages, *languages):
    found = (block for page in pages.split() for block in manual["blocks"].get(page, ()))
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    found = re.findall(r"(?m)(?:^|bin/|overlap )tfgail ([a-z].*?)&?$", text)
    return [shlex.split(line) for line in found if "[" not in line]


def sessions(pages, languages=("sh", "python")):
    """Parametrises a test by each release's blocks, unless a later release shows them all too."""
    found = {name: blocks(manual, pages, *languages) for name, manual in MANUALS.items()}
    later = {name: [x for other in found if other > name for x in found[other]] for name in found}
    kept = [name for name in found if not set(found[name]) <= set(later[name])]
    cases = [pytest.param(MANUALS[name], found[name], id=name) for name in kept]
    return pytest.mark.parametrize(("manual", "session"), cases)


@pytest.fixture
def follow(command, monkeypatch):
    """Runs blocks in order, and returns the variables of their programs."""
    monkeypatch.setattr(tfgail, "train", functools.partial(tfgail.train, gin_params=SMALL, **BRIEF))
    brief = [f"tfgail.train.{name} = {x}" for name, x in BRIEF.items()]
    brief = ["--steps=32", *(f"--gin_param={x}" for x in (*SMALL, *brief))]

    def follow(session):
        names = {}
        for language, text in session:
            if language == "python":
                exec(text.replace("bc_steps=2000", "bc_steps=2"), names)
            for arguments in commands(text) if language != "python" else ():
                more = {"train": brief, "eval": ["--episodes=1"] * ("--demos" not in arguments)}
                command(*arguments, *more.get(arguments[0], ()))
        return names

    return follow


@sessions("tutorial deployment")
def test_the_tutorial_and_the_deployment_page(manual, session, follow):
    Path("expert.py").write_text(session[0][1])
    names = follow(session)
    assert names["action"].shape == [1] and names["policy"].action_spec.maximum == 1
    assert all(Path(name).stat().st_size for name in ("run.mp4", "policy.onnx", "policy.tflite"))


@sessions("README")
def test_the_readme(manual, session, follow):
    random = np.random.default_rng(0)
    episodes = [
        {"observations": random.normal(size=(30, 11)), "actions": random.uniform(-1, 1, (30, 3))}
        for _ in range(3)
    ]
    Path("demos.pkl").write_bytes(pickle.dumps(episodes))
    assert follow(session)["action"].shape == [1, 3]


@sessions("python")
def test_the_pipeline(manual, session, follow):
    helpers.save_npz("demos.npz", builtin_demonstrations("CartPole-v1"))
    assert follow(session)["agent"].train_step_counter.numpy() > 0
    assert helpers.served("policy", np.zeros((2, 4), np.float32)).shape == (2,)


@sessions("own-task", [""])
def test_continuing_on_new_logs(manual, session, follow, tmp_path):
    for seed, name in enumerate(("old.csv", "new.csv")):
        word_logs(tmp_path / name, seed, ["left", "right"])
    tfgail.train("bc", demos="old.csv", root_dir="run")
    follow(session)
    assert tfgail.load_run("run2").summary["finished"]


@sessions("own-task", ["sh"])
def test_a_task_of_ones_own(manual, session, follow):
    def renamed(text):
        """Gin can register a name only once, and another test imports today's example."""
        return text.replace("dispatch", "earlier")

    Path("examples").mkdir()
    for name, text in manual["files"].items():
        Path(renamed(name)).write_text(renamed(text))
    follow([(language, renamed(text)) for language, text in session])
    assert tfgail.load_run("runs/earlier").summary["finished"]


@pytest.mark.parametrize("manual", MANUALS.values(), ids=MANUALS)
def test_the_commands_that_need_a_cluster_or_a_download_are_accepted(manual, command, monkeypatch):
    def stop(**_):
        raise tfgail.UserError("The flags were taken.")

    for module in (demos, roles, runs, train):
        monkeypatch.setattr(module, "quiet_start", stop)
    shown = blocks(manual, "distributed", "sh") + blocks(manual, "tutorial", "console")
    said = {command(*arguments, status=2) for _, text in shown for arguments in commands(text)}
    assert said == {"tfgail: error: The flags were taken.\n"}


@pytest.mark.parametrize("manual", MANUALS.values(), ids=MANUALS)
def test_the_settings_presets_and_flags_that_the_text_names_exist(manual, command, capsys):
    for name in manual["gin"].split():
        gin.bind_parameter(name, None)
    assert all(presets.find(name) for name in manual["presets"].split())
    subcommands = ["train", "eval", "export", "report", "server", "learner"]
    for words in (*subcommands, "demos record", "demos inspect", "demos convert"):
        with pytest.raises(SystemExit):
            main([*words.split(), "--help"])
    assert set(manual["flags"].split()) <= set(re.findall(r"--\w+", capsys.readouterr().out))
