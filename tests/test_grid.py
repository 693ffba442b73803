import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.grid import figures, pages
from benchmarks.grid.record import Record, Trial
from tests.helpers import ROOT


def test_the_interquartile_mean_and_its_interval():
    assert figures.interquartile_mean([100, 2, 3, 4, 5, -50, 1, 6]) == 3.5
    assert figures.interquartile_mean([9, 1, 2, 4, 0]) == pytest.approx((0.75 * 5 + 2) / 2.5)
    low, high = figures.bootstrap_interval([0.0, 1.0])
    assert (low, high) == (0, 1)
    values = np.random.default_rng(0).normal(size=400)
    # For a normal sample, the standard error is about 1.09 times the mean's.
    assert np.ptp(figures.bootstrap_interval(values)) == pytest.approx(3.92 * 1.09 / 20, rel=0.2)


def test_the_rank_correlation():
    assert figures.rank_correlation([1, 2, 3, 4, 5], [1, 30, 20, 500, 400]) == pytest.approx(0.8)
    assert figures.rank_correlation([1, 1, 2], [1, 2, 3]) == pytest.approx(3**0.5 / 2)
    assert figures.rank_correlation([1, 1], [1, 2]) is None


def test_the_tables_mark_what_falls_short(tmp_path):
    record = Record(tmp_path / "grid.json")
    plain, race = "Hopper, 2 episodes", "Hopper, from scratch"
    for row in (plain, race):
        record.add(Trial(row, "baselines", 0), {"random": 100, "expert": 1100})
    for seed, value in enumerate((1100, 1020)):
        record.add(Trial(plain, "tfgail", seed), {"return": value, "seconds": 9})
        record.add(Trial(plain, "tfgail_bc", seed), {"return": 1070})
    record.add(Trial(race, "tfgail", 0), {"return": 1100, "seconds": 9, "finishing_time": 4})
    slow = {"at": {"20": {"seconds": 82, "return": 0}}, "finishing_time": None}
    record.add(Trial(race, "imitation_gail", 0), slow)
    pages.write(Record(record.path))
    page = (tmp_path / "grid.md").read_text()
    assert "| 1.00, 0.92 | 0.960 | 0.920 |" in page and "**mean 0.98: missed**, worst 0.9 |" in page
    assert "**-0.050: missed**" in page and "| over 82 | at least 20.5 |" in page
    assert (tmp_path / "grid.png").stat().st_size > 5000


def test_the_published_tables_follow_from_the_published_figures():
    assert pages.tables(Record(ROOT / "docs/grid.json")) == (ROOT / "docs/grid.md").read_text()


def test_the_command_runs_what_its_file_lacks(tmp_path, shared_data):
    record, row = Record(tmp_path / "grid.json"), "CartPole, ilpyt's"
    record.add(Trial(row, "tfgail", 0), {"return": 7, "seconds": 1})
    flags = "--data", shared_data, "--out", record.path, "--seeds=1", "--peer_seeds=0"
    subprocess.run(
        [sys.executable, "-m", "benchmarks.grid", *flags, "--rows", row], cwd=ROOT, check=True
    )
    baselines, kept, cloned = json.loads(record.path.read_text())["trials"]
    assert 15 < baselines["random"] < 30 and baselines["expert"] == 200
    assert kept["return"] == 7 and cloned["return"] > 190
