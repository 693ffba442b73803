"""Episodes without an end flag that stop before the time limit."""

import gymnasium
import numpy as np
import pytest

from tests import reach_task
from tfgail import Demonstrations, Episode
from tfgail.api import prepare_run
from tfgail.data.builtin import builtin_demonstrations
from tfgail.data.unmarked_ends import with_judged_ends
from tfgail.envs.endings import ends_by_chance, goes_on_at_its_goal


def terminated(demonstrations, *arguments):
    return [episode.terminated for episode in with_judged_ends(demonstrations, *arguments).episodes]


def balancing(lengths, **fields):
    """Logs of CartPole's script, which never falls, cut after so many steps."""
    whole = builtin_demonstrations("CartPole-v1").episodes
    return Demonstrations(
        Episode(e.observations[start:][:n], e.actions[start:][:n], **fields)
        for index, n in enumerate(lengths)
        for e, start in [(whole[index % len(whole)], 10 * index)]
    )


@pytest.mark.parametrize(
    ("preset", "columns", "setting", "expected"),
    [
        ("gail_ppo", ["episode"], None, True),
        ("gail_ppo", ["episode"], "truncated", False),
        ("gail_ppo", ["timeouts"], None, False),
        ("bc", ["episode"], None, False),
    ],
)
def test_a_run_reads_arrivals_without_flags_as_terminations(
    tmp_path, preset, columns, setting, expected
):
    episodes = reach_task.walks(3).episodes
    ids = np.repeat(range(3), list(map(len, episodes)))
    marks = {"episode": ids, "timeouts": np.diff(ids, append=9) > 0}
    np.savez(
        tmp_path / "d.npz",
        observations=np.concatenate([e.observations for e in episodes]),
        actions=np.concatenate([e.actions for e in episodes]),
        **{name: marks[name] for name in columns},
    )
    flags = {"env": reach_task.load, "demos": str(tmp_path / "d.npz"), "unmarked_ends": setting}
    task = prepare_run([preset], [], flags | {"root_dir": str(tmp_path / "r")}).components.task
    assert [e.terminated for e in task.demonstrations.episodes] == [expected] * 3


def test_many_episodes_show_it_without_a_simulator(caplog):
    assert all(terminated(reach_task.walks(12), 60))
    assert all(terminated(reach_task.walks(12), None))
    assert "unmarked_ends = 'truncated'" in caplog.text


def test_goals_that_differ_from_episode_to_episode():
    random = np.random.default_rng(0)

    def approach():
        start, goal = random.uniform(-1, 1, (2, 3))
        path = np.linspace(start, goal, random.integers(15, 45))
        return Episode(np.hstack([path, path * 0 + goal]), np.zeros(len(path)))

    assert all(terminated(Demonstrations(approach() for _ in range(20)), 100))


@pytest.mark.parametrize(
    "lengths", [[200] * 12, [137], [90, 170, 230], range(60, 260, 10), [500] * 3 + [40]]
)
def test_logs_that_were_cut_off_stay_so(lengths):
    with gymnasium.make("CartPole-v1") as env:
        found = terminated(balancing(lengths), 500, None, lambda n: ends_by_chance(env, n))
    assert not any(found)


def test_episodes_that_reach_the_limit_or_are_flagged_are_left_alone():
    assert not any(terminated(reach_task.walks(12), 15))
    assert not any(terminated(reach_task.walks(12, stride=5), 60))
    assert not any(terminated(reach_task.walks(12, truncated=True), 60))
    assert all(terminated(balancing([200] * 2), 500, "terminated"))


@pytest.mark.parametrize("ends", [False, True])
def test_a_goal_environment_says_whether_its_goal_ends_it(ends):
    env = reach_task.Reach()
    assert not goes_on_at_its_goal(env)
    env.observation_space = gymnasium.spaces.Dict(desired_goal=env.observation_space)
    env.compute_terminated = lambda achieved, desired, _: ends and achieved == desired
    assert goes_on_at_its_goal(env) != ends
