import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import FIRST, LAST
from tfgail import Demonstrations, Episode
from tfgail.core.frames import Frames
from tfgail.feeds.windows import WindowSampler


def on_disk(lengths, reads):
    """A step's action is 100 times its episode plus its time, and its picture shows its time."""

    def read(start, stop):
        reads.append(stop - start)
        return np.arange(start, stop, dtype="u1").repeat(64).reshape(-1, 8, 8, 1)

    return Demonstrations(
        Episode(Frames((n + 1, 8, 8, 1), read), 100 * index + np.arange(n))
        for index, n in enumerate(lengths)
    )


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=5),
    st.integers(1, 6),
    st.integers(0, 3),
    st.sampled_from([20, 1000]),
)
def test_windows_cover_every_step_and_stay_in_their_episode(lengths, history, ahead, frames_held):
    reads, covered = [], set()
    windows = WindowSampler(on_disk(lengths, reads), 64 * frames_held, history + ahead, ahead)
    for indices, gather in windows.epoch(np.random.default_rng(0)):
        reads.clear()
        batch = gather(indices)
        assert sum(reads) <= frames_held + 2 * history + ahead
        episode, last = np.divmod(batch.action[:, history - 1, None], 100)
        time = last + np.arange(1 - history, ahead + 1)
        real = (time >= 0) & (time < np.array(lengths)[episode])
        np.testing.assert_array_equal(batch.step_type != LAST, real)
        np.testing.assert_array_equal(batch.step_type == FIRST, time == 0)
        np.testing.assert_array_equal(batch.action[real], (100 * episode + time)[real])
        np.testing.assert_array_equal(batch.observation[..., 0, 0, 0][real], time[real])
        covered |= set(batch.action[:, :history][real[:, :history]])
    assert len(covered) == sum(lengths)


def test_frames_slice_like_an_array_and_read_only_then():
    reads = []
    frames = on_disk([20], reads).episodes[0].observations
    whole, joined = np.asarray(frames), frames[:3].followed_by(frames[-1:])
    for first, second in itertools.product((np.s_[2:], np.s_[1:15:3]), (np.s_[1:3], 2, [3, 0])):
        reads.clear()
        part = frames[first]
        assert not reads
        np.testing.assert_array_equal(part[second], whole[first][second])
    assert np.asarray(joined)[:, 0, 0, 0].tolist() == [0, 1, 2, 20]
