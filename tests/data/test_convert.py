import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import assert_equal
from tfgail import Demonstrations, Episode, UserError, load_demonstrations
from tfgail.data.builtin import builtin_demonstrations
from tfgail.data.convert import convert
from tfgail.data.findings import findings
from tfgail.data.subset import subset

RANDOM = np.random.default_rng(0)
OBSERVATIONS = [
    lambda n: RANDOM.normal(size=(n, 3)),
    lambda n: RANDOM.integers(5, size=n),
    lambda n: (RANDOM.normal(size=n), RANDOM.integers(5, size=(n, 2))),
    lambda n: {
        "eye": RANDOM.integers(256, size=(n, 32, 32, 3), dtype="u1"),
        "says": ["é " * n] * n,
    },
]
ACTIONS = [
    lambda n: RANDOM.integers(3, size=n),
    lambda n: {"arm": RANDOM.normal(size=(n, 2)), "grip": RANDOM.integers(2, size=n)},
    lambda n: np.zeros((n, 0)),
]


@given(
    st.sampled_from(OBSERVATIONS),
    st.sampled_from(ACTIONS),
    st.lists(st.tuples(st.integers(1, 4), st.booleans(), st.booleans()), min_size=1, max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_anything_converts_and_reads_back_equal(observations, actions, shapes, final, rewarded):
    written = Demonstrations(
        Episode(
            observations(steps + final),
            actions(steps),
            rewards=RANDOM.normal(size=steps) if rewarded else None,
            terminated=terminated,
            truncated=truncated,
        )
        for steps, terminated, truncated in shapes
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in ("flat.npz", "minari"):
            convert(written, Path(folder, name))
            assert_equal(load_demonstrations(Path(folder, name)), written)
            with pytest.raises(UserError, match="exists"):
                convert(written, Path(folder, name))


def earning(*returns):
    return Demonstrations(
        Episode(np.arange(6.0) + i, np.arange(5), rewards=np.full(5, total / 5), truncated=True)
        for i, total in enumerate(returns)
    )


def test_episodes_and_steps_are_chosen():
    def starts(**choice):
        return [e.observations[0] for e in subset(earning(5, 20, 10, 15), **choice).episodes]

    assert starts(first=2) == [0, 1] and starts(best=2) == [1, 3] and starts(best=9) == [0, 1, 2, 3]
    assert len({tuple(starts(random=2, seed=seed)) for seed in range(9)}) > 2
    (thin,) = subset(earning(10), every=2).episodes
    assert thin.observations.tolist() == thin.actions.tolist() == [0, 2, 4]
    assert thin.rewards.sum() == 10 and thin.stride == 2


def test_twins_and_stragglers_are_found():
    sound = earning(98, 100, 102, 99, 101, 90)
    assert not findings(sound)
    assert "such as 1 and 6" in findings(Demonstrations([*sound.episodes, sound.episodes[1]]))[0]
    (finding,) = findings(earning(98, 100, 12, 99, 101, 100))
    assert "episode 2" in finding and "--best 5" in finding


def test_episodes_that_outlast_the_time_limit_are_found():
    def found(limit, every=1):
        env = gymnasium.make("Pendulum-v1", max_episode_steps=limit)
        return findings(subset(builtin_demonstrations("Pendulum-v1"), every=every), env)

    assert not found(200) and not found(200, every=3)
    assert "limit of 199 steps" in found(199)[0] and "'max_episode_steps': 200" in found(199)[0]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_another_scale_is_found(env_id):
    episodes, env = builtin_demonstrations(env_id).episodes, gymnasium.make(env_id)
    seen = np.concatenate([episode.observations for episode in episodes])

    def flagged(change):
        changed = Demonstrations(Episode(change(e.observations), e.actions) for e in episodes)
        return any("another scale" in finding for finding in findings(changed, env))

    assert not flagged(lambda x: x)
    assert flagged(lambda x: (x - seen.mean(0)) / seen.std(0)) and flagged(lambda x: x / 100)
