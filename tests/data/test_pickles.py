import io
import os
import pickle

import numpy as np
import pytest

from tfgail import UserError, load_demonstrations
from tfgail.data import pickles


class Calls:
    """Pickles as a call."""

    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def test_nothing_that_a_file_names_is_run(tmp_path):
    marker = tmp_path / "ran"
    payload = Calls(os.mkdir, (str(marker),))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([payload]))
    np.savez(tmp_path / "b.npz", observations=np.array([payload]), actions=[0])
    with pytest.raises(UserError, match=r"posix\.mkdir"):
        load_demonstrations(tmp_path / "a.pkl")
    with pytest.raises(UserError, match=r"posix\.mkdir"):
        load_demonstrations(tmp_path / "b.npz")
    assert not marker.exists()
    pickle.loads(pickle.dumps(payload))
    assert marker.exists()  # The payload was live.


def test_a_pickle_inside_a_torch_storage_is_held_to_the_same_list():
    with pytest.raises(UserError, match=r"posix\.getpid"):
        pickles._torch_storage(pickle.dumps(Calls(os.getpid, ()), 4))


def test_an_array_cannot_claim_more_than_it_holds():
    rebuild, arguments, _ = np.zeros(1).__reduce__()
    oversized = Calls(rebuild, arguments, (1, (10**6,), np.dtype(object), False, [None]))
    with pytest.raises(UserError, match="declared shape"):
        pickles.load(io.BytesIO(pickle.dumps(oversized)))


def test_torch_tensors_follow_their_strides_and_stay_in_their_storage():
    storage = np.arange(7, dtype=np.float32)
    np.testing.assert_array_equal(
        pickles._torch_tensor(storage, 1, (3, 2), (1, 3)), [[1, 4], [2, 5], [3, 6]]
    )
    with pytest.raises(ValueError, match="strides"):
        pickles._torch_tensor(storage, 2, (3, 2), (1, 3))
    with pytest.raises(UserError, match="declared shape"):
        pickles._torch_tensor(storage, 0, (10**9,), (0,))
