import json
import os
import subprocess
import sys
import time

import minari
import numpy as np
import pygame

from tests.helpers import assert_equal
from tfgail import load_demonstrations
from tfgail.data.builtin import record
from tfgail.envs.keyboard import Keyboard


def lean(observation):
    return int(observation[2] > 0)


def test_record_appends_and_inspect_and_convert_read_it(command):
    recording = (
        "demos",
        "record",
        "mine",
        "--env=CartPole-v1",
        "--expert=tests.cli.test_demos:lean",
    )
    command(*recording, "--episodes=2")
    assert "3 episodes recorded, 5 in all" in command(*recording, "--episodes=3")
    wanted = record("CartPole-v1", lean, 5)
    assert_equal(load_demonstrations("mine"), wanted)
    assert minari.MinariDataset("mine/data").total_steps == wanted.num_steps
    assert "CartPole-v1" in command(*recording, "--env=MountainCar-v0", status=2)

    facts = json.loads(command("demos", "inspect", "mine", "--json", "--env", "CartPole-v1"))
    assert (facts["episodes"], facts["terminated"], facts["fits"]) == (5, 5, True)
    assert facts["return_mean"] == facts["steps"] / 5 and not facts["findings"]
    assert "Acrobot-v1: does not fit" in command("demos", "inspect", "mine", "--env=Acrobot-v1")
    command("demos", "convert", "mine", "best.npz", "--best", "1")
    assert load_demonstrations("best.npz").num_steps == facts["length_max"]


def test_names_from_a_file_stay_text(command, tmp_path):
    name = "<img src=x onerror=alert(1)>\x1b"
    seen = {name: np.ones(2), "eye": np.zeros((2, 8, 8, 3), "u1"), "says": ["<script>", "b"]}
    np.savez("d.npz", **{f"obs/{key}": values for key, values in seen.items()})
    said = command("demos", "inspect", "d.npz", "--html")
    assert "state_only.gin" in said and "never change" in said and "\x1b" not in said
    page = (tmp_path / "demonstrations.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<img src=x" not in page
    assert page.count("data:image/png") == 2
    assert "ROLE=NAMES" in command("demos", "inspect", "d.npz", "--column", "u", status=2)


def test_a_killed_recorder_keeps_its_finished_episodes(command, tmp_path):
    arguments = ["demos", "record", "bot", "--env=BabyAI-GoToLocal-v0", "--expert=bot"]
    program = os.path.join(os.path.dirname(sys.executable), "tfgail")
    metadata = tmp_path / "bot/data/metadata.json"
    with subprocess.Popen([program, *arguments, "--episodes=1e6"]) as process:
        while process.poll() is None and not (
            metadata.exists() and json.loads(metadata.read_text())["total_episodes"] > 5
        ):
            time.sleep(0.05)
        process.kill()
    kept = len(load_demonstrations("bot"))
    command(*arguments, "--episodes=2")
    found = load_demonstrations("bot")
    assert len(found) == kept + 2 > 7 and found.return_mean > 0.8
    assert np.asarray(found.episodes[-1].observations["image"]).shape[1:] == (56, 56, 3)
    assert "BabyAI levels only" in command(
        *arguments[:2], "x", "--env=CartPole-v1", "--expert=bot", status=2
    )
    assert not (tmp_path / "x").exists()


def test_the_keyboard_plays_until_escape(command, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    keys = iter([pygame.K_RIGHT, pygame.K_0, *[pygame.K_LEFT] * 14, pygame.K_ESCAPE])
    show = Keyboard._show

    def show_and_press(self, observation):
        show(self, observation)
        key = next(keys)
        for kind in (pygame.KEYDOWN, pygame.KEYUP):
            pygame.event.post(pygame.event.Event(kind, key=key))

    monkeypatch.setattr(Keyboard, "_show", show_and_press)
    assert "1 episodes" in command(
        "demos", "record", "me", "--env=CartPole-v1", "--expert=keyboard"
    )
    (episode,) = load_demonstrations("me").episodes
    assert episode.terminated and episode.actions.tolist() == [1] + [0] * (len(episode) - 1)
