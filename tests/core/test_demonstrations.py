import hashlib

import numpy as np
import pytest

from tests.helpers import FIRST, LAST, MID
from tfgail import Demonstrations, Episode, UserError
from tfgail.core.demonstrations import content_hash, content_hash_v1, step_weights
from tfgail.core.frames import Frames
from tfgail.feeds.windows import all_steps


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


def test_every_sampler_follows_the_weights():
    mixed = Demonstrations([counting(0, 300, weight=1.0), counting(1000, 100, weight=9.0)])
    assert step_weights(mixed)[300:].sum() == pytest.approx(0.75)
    assert step_weights(Demonstrations([counting(0, 3)])) is None
    for actions in (next(iter(mixed.as_dataset(4000, seed=0))).action, all_steps(mixed).action):
        assert np.mean(np.asarray(actions) >= 1000) == pytest.approx(0.75, abs=0.04)


def test_the_hash_covers_every_pixel_on_disk_and_the_version_1_hash_does_not():
    def on_disk(pixels):
        frames = Frames(pixels.shape, lambda start, stop: pixels[start:stop])
        return Demonstrations([Episode(frames, np.arange(9))])

    black, marked = np.zeros((2, 9, 8, 8, 3), np.uint8)
    marked[4, 3, 2, 1] = 1
    assert content_hash(on_disk(black)) == content_hash(on_disk(black.copy()))
    assert content_hash(on_disk(black)) != content_hash(on_disk(marked))
    stored = hashlib.sha256(b"\0(9, 8, 8, 3)" + np.arange(9).tobytes()).digest()
    assert content_hash_v1(on_disk(marked)) == hashlib.sha256(stored).hexdigest()


def test_frames_index_like_an_array():
    values = np.arange(240, dtype=np.uint16).reshape(40, 2, 3)
    frames = Frames(values.shape, lambda start, stop: values[start:stop], np.uint16)
    for index in (
        3,
        -1,
        np.s_[2:30:3],
        np.s_[::-1],
        np.s_[5:5],
        [39, 0, 0, 2],
        np.s_[1:3, 0],
        (4, 1),
    ):
        np.testing.assert_array_equal(np.asarray(frames[index]), values[index], strict=True)
    joined = frames[:2].followed_by(frames.take([9, 7])).map(lambda x: x[..., 0] / 2)
    np.testing.assert_array_equal(joined[1:], values[[1, 9, 7], :, 0] / 2)
