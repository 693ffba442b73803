import re
import runpy
import shlex

import numpy as np
import pytest

from tests import helpers
from tests.helpers import ROOT, served
from tfgail import UserError
from tfgail.cli import roles, train
from tfgail.config.settings import GROUP_OF
from tfgail.data.builtin import builtin_demonstrations


def test_the_pipeline_example_runs_and_imitates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demonstrations = builtin_demonstrations("CartPole-v1")
    helpers.save_npz("demos.npz", demonstrations)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1], {})
    episode = demonstrations.episodes[0]
    actions = served(tmp_path / "policy", episode.observations[:-1])
    assert np.mean(actions == episode.actions) > 0.85


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    found = [re.search(r"(?:^|/|\s)tfgail (.*?)&?$", line) for line in lines]
    return [shlex.split(match[1]) for match in found if match]


@pytest.mark.parametrize("page", ["README.md", "docs/distributed.md"])
def test_the_other_pages_flags_are_real(command, monkeypatch, page):
    def stop(**_):
        raise UserError("The flags were taken.")

    for module in (roles, train):
        monkeypatch.setattr(module, "quiet_start", stop)
    said = {command(*arguments, status=2) for arguments in commands(page)}
    assert said == {"tfgail: error: The flags were taken.\n"}


def test_every_run_setting_and_preset_is_documented():
    manual = (ROOT / "docs/configuration.md").read_text()
    names = list(GROUP_OF)
    presets = ROOT / "gin_configs"
    names += [path.relative_to(presets) for path in presets.rglob("*.gin")]
    assert not [name for name in names if f"`{name}`" not in manual]


def test_the_api_reference_follows_the_docstrings():
    script = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run: python docs/make_api.py"
