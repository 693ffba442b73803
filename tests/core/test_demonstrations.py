import numpy as np
import pytest

from tests.helpers import FIRST, LAST, MID
from tfgail import Demonstrations, Episode, UserError


def counting(start, steps, *, final=True, **flags):
    """An episode whose observation, action and reward all count up from `start`."""
    count = np.arange(start, start + steps + 1)
    return Episode(count[: steps + final, None] * 1.0, count[:-1], rewards=count[:-1], **flags)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"observations": np.zeros((5, 2))}, "5 observations for 3 actions"),
        (
            {"observations": [[0, 0], [0, np.nan], [0, 0]]},
            "observations hold NaN or infinity at step 1",
        ),
        ({"observations": np.full((3, 2), 1e300)}, "infinity at step 0"),
        ({"observations": [[0], [0, 1], [0]]}, "differ in shape"),
        ({"actions": ["a", "b", "c"]}, "actions are not an array of numbers"),
        ({"actions": []}, "no steps"),
        ({"rewards": [1, 2]}, "2 rewards for 3 actions"),
    ],
)
def test_an_episode_checks_itself(fields, message):
    with pytest.raises(UserError, match=message):
        Episode(**{"observations": np.zeros((3, 2)), "actions": [0, 1, 0], **fields})


def test_episodes_must_agree_in_shape():
    with pytest.raises(UserError, match=r"episode 1 has observations of shape \(3,\).*\(2,\)"):
        Demonstrations([Episode(np.zeros((1, 2)), [0]), Episode(np.zeros((1, 3)), [0])])


def test_the_mean_return_counts_whole_episodes_only():
    episodes = [counting(1, 2, terminated=True), counting(3, 2, truncated=True), counting(90, 1)]
    assert Demonstrations(episodes).return_mean == (3 + 7) / 2
    assert Demonstrations([Episode([[0.0]], [0], terminated=True)]).return_mean is None


def test_windows_are_exactly_those_inside_episodes():
    episodes = [
        counting(10, 2, terminated=True),
        counting(20, 1, truncated=True),
        counting(30, 3, final=False, truncated=True),
        counting(40, 1, final=False, terminated=True),
    ]
    batch = next(
        Demonstrations(episodes).as_dataset(batch_size=60, num_steps=2).as_numpy_iterator()
    )
    assert batch.observation.shape == (60, 2, 1)
    found = {
        (
            *batch.observation[i, :, 0],
            *batch.step_type[i],
            batch.next_step_type[i, 0],
            batch.discount[i, 0],
        )
        for i in range(60)
    }
    assert found == {
        (10, 11, FIRST, MID, MID, 1),
        (11, 12, MID, LAST, LAST, 0),
        (20, 21, FIRST, LAST, LAST, 1),
        (30, 31, FIRST, MID, MID, 1),
        (31, 32, MID, MID, MID, 1),
        (40, 40, FIRST, LAST, LAST, 0),
    }
    np.testing.assert_array_equal(batch.action[:, 0], batch.observation[:, 0, 0])
    np.testing.assert_array_equal(batch.reward[:, 0], batch.observation[:, 0, 0])


def test_without_num_steps_an_epoch_holds_each_step_once():
    batch = next(iter(Demonstrations([counting(0, 3), counting(10, 2)]).as_dataset(5)))
    assert sorted(batch.action.numpy()) == [0, 1, 2, 10, 11]
