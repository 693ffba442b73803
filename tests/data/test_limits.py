"""Files that ask for too much, or point elsewhere."""

import io
import json
import pickle
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.test_formats import FLAT, hdf5, imitation_folder, lerobot_3
from tfgail import UserError, load_demonstrations

SMALL = {"max_gigabytes": 0.001}


def declared_npy(path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 100)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("observations.npy", stream.getvalue())


def declared_hdf5(shape, dtype):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("observations", shape, dtype, chunks=True)

    return write


def repeated(nest):
    def write(path):
        value = [0.0] * 10
        for _ in range(12):
            value = nest(value)
        path.write_bytes(pickle.dumps({"observations": value}))

    return write


@pytest.mark.parametrize(
    "write",
    [
        declared_npy,
        declared_hdf5((10**9, 100), "f4"),
        declared_hdf5((10**7, 64, 64, 3), "u1"),
        repeated(lambda value: [value] * 10),
        repeated(lambda value: dict.fromkeys("abcdefghij", value)),
    ],
)
def test_a_small_file_that_declares_a_huge_array_is_refused(tmp_path, write):
    write(tmp_path / "d")
    with pytest.raises(UserError, match=r"unpack to over 0\.1 GB.*--max_gigabytes"):
        load_demonstrations(tmp_path / "d", max_gigabytes=0.1)


def test_the_limit_is_on_unpacking_and_can_be_raised(tmp_path):
    zeros = {"observations": np.zeros(500_000), "actions": np.zeros(500_000)}
    np.savez(tmp_path / "plain.npz", **zeros)
    np.savez_compressed(tmp_path / "packed.npz", **zeros)
    pq.write_table(pa.table(zeros), tmp_path / "packed.parquet")
    assert load_demonstrations(tmp_path / "plain.npz", **SMALL).num_steps == 500_000
    for name in ("packed.npz", "packed.parquet"):
        with pytest.raises(UserError, match="--max_gigabytes"):
            load_demonstrations(tmp_path / name, **SMALL)
        assert load_demonstrations(tmp_path / name, max_gigabytes=0.1).num_steps == 500_000


def test_nothing_outside_the_data_set_is_read(tmp_path):
    hdf5(tmp_path / "other.h5", FLAT)
    (tmp_path / "secret").write_bytes(bytes(40))
    hdf5(tmp_path / "link.h5", {"obs": h5py.ExternalLink("other.h5", "obs")})
    with h5py.File(tmp_path / "stored.h5", "w") as file:
        file.create_dataset("obs", (10,), "f4", external=[(tmp_path / "secret", 0, 40)])
    lerobot_3(tmp_path / "robot", video_path="../{video_key}.mp4")
    imitation_folder(tmp_path / "hub")
    files = {"_data_files": [{"filename": str(tmp_path / "secret")}]}
    (tmp_path / "hub/state.json").write_text(json.dumps(files))
    for name in ("link.h5", "stored.h5", "robot", "hub"):
        with pytest.raises(UserError, match="outside the data set"):
            load_demonstrations(tmp_path / name)


def test_a_cut_file_is_named_as_such(tmp_path):
    hdf5(tmp_path / "a", FLAT)
    pq.write_table(pa.table({"obs": [1.0]}), tmp_path / "b")
    np.save(tmp_path / "c.npy", np.zeros((99, 9)))
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[:-99])
        with pytest.raises(UserError, match="damaged or cut short"):
            load_demonstrations(path)
