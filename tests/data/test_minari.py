"""Living beside the `minari` package's own data sets."""

import gymnasium
import minari
import numpy as np
import pytest
from minari.cli import app
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from typer.testing import CliRunner

from tests.data import samples as s
from tests.data.samples import npz, read
from tfgail.data import minari_writer

RECORD = ("--env=CartPole-v1", "--expert=tests.cli.test_demos:lean")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    return tmp_path / "root"


def test_spaces_of_several_axes_keep_their_shape_in_arrow(tmp_path):
    spaces = gymnasium.spaces.MultiBinary([2, 3]), gymnasium.spaces.MultiDiscrete([[2, 3], [4, 5]])
    observations = np.random.default_rng(0).integers(2, size=(4, 2, 3), dtype="i1")
    actions = np.array([[[1, 2], [3, 4]], [[0, 1], [2, 3]], [[1, 0], [0, 2]]])
    flags = {"terminations": [False, False, True], "truncations": [False] * 3}
    buffer = EpisodeBuffer(observations=observations, actions=actions, rewards=[1.0] * 3, **flags)
    MinariStorage.new(tmp_path / "data", *spaces, None, "arrow").update_episodes([buffer])
    (episode,) = read(tmp_path).episodes
    np.testing.assert_array_equal(episode.observations, observations)
    np.testing.assert_array_equal(episode.actions, actions)


def test_a_data_set_of_minari_0_4_opens_by_its_id(root):
    (root / "walk-v0/data").mkdir(parents=True)
    arrays = {}
    for index, (path, actions) in enumerate(zip(s.PATHS, s.by_episode(s.CHOICES), strict=True)):
        flags = np.arange(len(actions))[:, None] == len(actions) - 1
        fields = {"observations": path, "actions": actions, "terminations": flags}
        arrays |= {f"episode_{index}/{name}": values for name, values in fields.items()}
    s.hdf5(root / "walk-v0/data/main_data.hdf5", arrays, total_episodes=3)
    s.assert_three_episodes(read("walk-v0"))


def test_minari_lists_and_loads_what_is_written_among_its_own(root, command):
    path = npz(obs=s.STATES, actions=s.CHOICES, dones=s.DONES)
    command("demos", "convert", path, root / "lab/arm/walk-v1")
    command("demos", "record", root / "pole-v0", *RECORD, "--episodes=1")
    for name in ("plain", "a/b-v0", "my lab/walk"):
        advice = command("demos", "convert", path, root / name, status=2)
        assert advice == command("demos", "record", root / name, *RECORD, status=2)
        command("demos", "convert", path, advice.strip().split("such as ")[1].removesuffix("."))
    assert set(minari.list_local_datasets()) == {
        *("lab/arm/walk-v1", "pole-v0"),
        *("plain-v0", "b-v0", "my-lab/walk-v0"),
    }
    listed = CliRunner().invoke(app, ["list", "local"], catch_exceptions=False)
    assert "Number of datasets: 5" in listed.output
    assert minari.load_dataset("lab/arm/walk-v1").total_steps == 30


def test_a_programs_episodes_are_synced_by_time(command, monkeypatch):
    now, syncs = [0.0], []
    clock = type("Clock", (), {"monotonic": lambda: now[0]})
    add = minari_writer.MinariWriter.add

    def slow_add(writer, episode, **options):
        now[0] += 0.125
        return add(writer, episode, **options)

    monkeypatch.setattr(minari_writer, "time", clock)
    monkeypatch.setattr(minari_writer.MinariWriter, "add", slow_add)
    write_text = minari_writer.files.write_text
    monkeypatch.setattr(
        minari_writer.files, "write_text", lambda *x: (syncs.append(now[0]), write_text(*x))
    )
    command("demos", "record", "mine", *RECORD, "--episodes=20")
    assert syncs == [0, 1, 2, 2.5] and len(read("mine")) == 20
