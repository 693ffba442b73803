import dataclasses
import re

import numpy as np

from tests import helpers
from tests.helpers import ROOT, served
from tfgail.data.builtin import builtin_demonstrations
from tfgail.training.job import Job


def test_the_pipeline_example_runs_and_imitates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demonstrations = builtin_demonstrations("CartPole-v1")
    helpers.save_npz("demos.npz", demonstrations)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1], {})
    episode = demonstrations.episodes[0]
    actions = served(tmp_path / "policy", episode.observations[:-1])
    assert np.mean(actions == episode.actions) > 0.85


def test_every_run_setting_and_preset_is_documented():
    manual = (ROOT / "docs/configuration.md").read_text()
    names = [field.name for field in dataclasses.fields(Job)]
    names += [path.name for path in (ROOT / "gin_configs").glob("*.gin")]
    assert not [name for name in names if f"`{name}`" not in manual]
