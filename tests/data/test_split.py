import dataclasses

import numpy as np
import pytest

from tests.helpers import random_demonstrations
from tfgail import Demonstrations, Episode
from tfgail.data.split import held_out_split


def steps_of(demonstrations):
    return {row.tobytes() for e in demonstrations.episodes for row in e.observations[: len(e)]}


def test_an_episode_keeps_its_side_when_data_is_added_or_reordered():
    episodes = random_demonstrations(400, 3).episodes
    kept, held = held_out_split(Demonstrations(episodes), 0.1)
    assert 25 < len(held) < 55 and {*kept.episodes, *held.episodes} == set(episodes)
    for part in (episodes[:60], episodes[::-3]):
        found = held_out_split(Demonstrations(part), 0.1)[1]
        assert set(found.episodes) == set(held.episodes) & set(part)


def test_steps_that_were_trained_on_are_never_held_out_later():
    episodes, trained = random_demonstrations(40).episodes, set()
    for count in range(3, 41):
        kept, held = held_out_split(Demonstrations(episodes[:count]), 0.1)
        trained |= steps_of(kept)
        assert not trained & steps_of(held) and kept.num_steps + held.num_steps == 20 * count


def test_a_segment_is_held_out_of_a_single_episode(caplog):
    episode = Episode(np.arange(101.0), np.arange(100), terminated=True)
    kept, held = held_out_split(Demonstrations([episode]), 0.1)
    (segment,) = held.episodes
    assert np.diff(segment.actions).tolist() == [1] * 9 and "optimistic" in caplog.text
    assert sorted(np.concatenate([e.actions for e in (segment, *kept.episodes)])) == [*range(100)]
    assert [e.actions[-1] for e in (segment, *kept.episodes) if e.terminated] == [99]


def test_segments_keep_the_stride_the_weight_and_the_action_names():
    episode = dataclasses.replace(random_demonstrations(1).episodes[0], stride=3, weight=2.0)
    for side in held_out_split(Demonstrations([episode], action_names="abc"), 0.1):
        assert {(e.stride, e.weight) for e in side.episodes} == {(3, 2.0)}
        assert side.action_names == ("a", "b", "c")


@pytest.mark.parametrize("kinds", [2, 30])
def test_a_situation_that_was_recorded_many_times_is_trained_on(kinds):
    distinct = random_demonstrations(kinds).episodes
    copies = [dataclasses.replace(episode) for episode in distinct * 20]
    kept, held = held_out_split(Demonstrations(copies), 0.1)
    assert steps_of(kept) == steps_of(Demonstrations(distinct))
    assert all(len(episode) == 20 for episode in held.episodes)
    later = held_out_split(Demonstrations([*copies, *distinct]), 0.1)[1]
    assert set(later.episodes) & set(copies) == set(held.episodes)
