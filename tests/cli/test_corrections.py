import gymnasium
import numpy as np
import pygame
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories.time_step import time_step_spec

from tfgail import BCAgent, export_policy, load_demonstrations
from tfgail.data.builtin import builtin_demonstrations
from tfgail.data.corrections import corrections
from tfgail.envs.keyboard import Keyboard
from tfgail.export.served import ServedPolicy

HERE = "tests.cli.test_corrections"
RECORD = ("demos", "record", "fixes", "--env=CartPole-v1", f"--policy={HERE}:always_right")


def always_right(observation):
    return 1


def rescue(observation):
    """Stands in for a person who takes over while the pole is falling."""
    tilt = observation @ [0.1, 0.3, 3, 1]
    return int(tilt > 0) if abs(tilt) > 0.3 else None


def impossible(observation):
    return 7


def test_only_the_experts_steps_are_kept_and_recording_again_meets_new_starts(command):
    said = command(*RECORD, f"--expert={HERE}:rescue", "--episodes=1")
    first = load_demonstrations("fixes")
    assert f"{len(first)} corrections recorded" in said and len(first) > 10
    for episode in first.episodes:
        assert episode.rewards is None
        assert episode.actions.tolist() == list(map(rescue, episode.observations[:-1]))
    assert all(rescue(e.observations[-1]) is None for e in first.episodes[:-1])

    command(*RECORD, f"--expert={HERE}:rescue", "--episodes=1")
    command(*RECORD[:2], "both", *RECORD[3:], f"--expert={HERE}:rescue", "--episodes=2")
    appended, both = load_demonstrations("fixes"), load_demonstrations("both")
    assert len(appended) == len(both) > len(first)
    np.testing.assert_array_equal(
        appended.episodes[-1].observations, both.episodes[-1].observations
    )


def test_an_expert_that_cannot_supervise_is_refused(command):
    assert "returns None" in command(*RECORD, "--expert=bot", status=2)
    assert "impossible action 7" in command(*RECORD, f"--expert={HERE}:impossible", status=2)


def test_the_policy_starts_afresh_after_each_correction():
    starts, answers = [], iter([None, 0, 1, None, None, 0])

    def policy(_):
        starts.append(1)
        return always_right

    with gymnasium.make("CartPole-v1") as env:
        found = corrections(env, policy, lambda _: lambda _: next(answers), 0, 6)
    assert [episode.actions.tolist() for episode in found] == [[0, 1], [0]]
    assert len(starts) == 2 and not any(episode.terminated for episode in found)


@pytest.fixture
def person(monkeypatch):
    """Takes the events to post at each step."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    show = Keyboard._show

    def script(steps):
        steps = iter(steps)

        def show_and_post(self, observation):
            show(self, observation)
            for event in next(steps, ()):
                pygame.event.post(event)

        monkeypatch.setattr(Keyboard, "_show", show_and_post)

    return script


def tap(key):
    return [pygame.event.Event(kind, key=key) for kind in (pygame.KEYDOWN, pygame.KEYUP)]


def test_a_key_takes_over_and_tab_hands_back(command, person):
    left, tab = tap(pygame.K_LEFT), tap(pygame.K_TAB)
    person([[], [], left, left, tab, [], left, tab])
    command(*RECORD, "--expert=keyboard", "--episodes=1")
    assert [e.actions.tolist() for e in load_demonstrations("fixes").episodes] == [[0, 0], [0]]


@pytest.fixture(scope="module")
def pushes_left(tmp_path_factory):
    """An export that always pushes left, with an alarm that knows only a balanced pole."""
    folder = tmp_path_factory.mktemp("alarm") / "policy"
    spec = time_step_spec(tf.TensorSpec([4]))
    policy = BCAgent(spec, BoundedTensorSpec((), tf.int64, 0, 1), actor_layers=()).policy
    for variable in policy.trainable_variables:
        variable.assign(0 * variable)
    export_policy(policy, folder, demonstrations=builtin_demonstrations("CartPole-v1"))
    return folder


def balance(observation):
    return int(observation @ [0.1, 0.3, 3, 1] > 0)


def test_an_alarm_hands_over_to_a_script_at_the_observation_that_raised_it(command, pushes_left):
    flags = *RECORD[:-1], f"--expert={HERE}:balance", "--on_alarm", "--episodes=1"
    assert "needs the --policy" in command(*flags, status=2)
    command(*flags, f"--policy={pushes_left}")
    (episode,) = load_demonstrations("fixes").episodes
    with gymnasium.make("CartPole-v1") as env:
        seen = np.array([env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(9))])
    novelty = tf.saved_model.load(pushes_left).signatures["serving_default"](observation=seen)
    step = np.argmax(novelty["novelty"] > 1)
    assert step > 0 and episode.observations[0].tolist() == seen[step].tolist()
    assert episode.actions.tolist() == list(map(balance, episode.observations[:-1]))


def test_an_alarm_waits_for_the_person_once_and_a_policy_without_one_is_refused(
    command, pushes_left, monkeypatch, person
):
    calls, take_over = [], Keyboard.take_over
    events = [*tap(pygame.K_RIGHT), *tap(pygame.K_TAB)]

    def answer(keyboard):
        calls.append(take_over(keyboard))
        for event in events:
            pygame.event.post(event)

    monkeypatch.setattr(Keyboard, "take_over", answer)
    flags = *RECORD[:-1], "--expert=keyboard", "--on_alarm", "--episodes=1"
    command(*flags, f"--policy={pushes_left}")
    assert [e.actions.tolist() for e in load_demonstrations("fixes").episodes] == [[1]]
    assert len(calls) == 1
    monkeypatch.setattr(ServedPolicy, "has_alarm", False)
    assert "has no alarm" in command(*flags, f"--policy={pushes_left}", status=2)


def test_the_mouse_points_at_a_position_in_push_t(person):
    pytest.importorskip("gym_pusht")
    from tfgail.envs.make import make

    press = pygame.event.Event(pygame.MOUSEBUTTONDOWN, pos=(170, 340))
    person([[], [press], [pygame.event.Event(pygame.MOUSEMOTION, pos=(340, 680))]])
    with make("gym_pusht/PushT-v0") as env, Keyboard(env, supervises=True) as keyboard:
        observation, act = env.reset(seed=0)[0], keyboard(env)
        assert act(observation) is None
        np.testing.assert_allclose([act(observation), act(observation)], [[128, 256], [256, 512]])
