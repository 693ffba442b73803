import json
import subprocess
import sys

import pytest

from benchmarks.harness import Record, Trial
from benchmarks.peers.grid import figures, pages
from tests.helpers import ROOT


def test_the_rank_correlation():
    assert figures.rank_correlation([1, 2, 3, 4, 5], [1, 30, 20, 500, 400]) == pytest.approx(0.8)
    assert figures.rank_correlation([1, 1, 2], [1, 2, 3]) == pytest.approx(3**0.5 / 2)
    assert figures.rank_correlation([1, 1], [1, 2]) is None


def test_the_table_gives_every_seed_and_counts_the_clones(tmp_path):
    record, row = Record(tmp_path / "grid.json"), "Hopper, 1 episode"
    record.add(Trial(row, "baselines", 0), {"random": 100, "expert": 1100})
    for seed, value in enumerate((1100, 1020)):
        trial = {"return": value, "seconds": 9, "env_steps": 4000, "selected_step": seed}
        record.add(Trial(row, "tfgail", seed), trial | {"evaluation_steps": 1000})
        record.add(Trial(row, "imitation", seed), trial | {"return": 600, "selected_step": 0})
    pages.write(Record(record.path))
    page = (tmp_path / "grid.md").read_text()
    assert "| `gail_ppo.gin` | 1.00, 0.92 | 0.96 | 1060 | 5 | 9 | 1 of 2 |" in page
    assert "| `imitation` | 0.50, 0.50 | 0.50 | 600 | 4 | 9 | 2 of 2 |" in page


def test_the_published_tables_follow_from_the_published_figures():
    assert pages.tables(Record(ROOT / "docs/grid.json")) == (ROOT / "docs/grid.md").read_text()


def test_the_command_runs_what_its_file_lacks(tmp_path, shared_data):
    record, row = Record(tmp_path / "grid.json"), "HalfCheetah, 100 pairs"
    trial = {"return": 7, "seconds": 1, "env_steps": 1, "selected_step": 0}
    record.add(Trial(row, "tfgail", 0), trial)
    record.add(Trial(row, "baselines", 0), {"random": -300, "expert": 4000})
    flags = "--data", shared_data, "--out", record.path, "--seeds=0", "--no_peer"
    subprocess.run(
        [sys.executable, "-m", "benchmarks.peers.grid", *flags, "--rows", row], cwd=ROOT, check=True
    )
    _, kept, cloned = json.loads(record.path.read_text())["trials"]
    assert kept["return"] == 7 and cloned["method"] == "tfgail_bc" and cloned["return"] > 500
