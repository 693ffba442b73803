"""Public files, as their authors published them."""

import numpy as np
import pytest

from benchmarks.quality.formats import SPECIMENS
from tests.helpers import assert_equal
from tfgail import UserError, load_demonstrations
from tfgail.data.convert import convert
from tfgail.data.subset import subset


@pytest.mark.parametrize("specimen", SPECIMENS, ids=[each.path for each in SPECIMENS])
def test_it_gives_its_counts_converts_and_reads_back_equal(shared_data, tmp_path, specimen):
    found = load_demonstrations(shared_data / specimen.path, columns=specimen.columns)
    assert (len(found), found.num_steps) == (specimen.episodes, specimen.steps)
    if "door-human" not in specimen.path:  # Its return is not published.
        assert found.return_mean == pytest.approx(specimen.return_mean, abs=0.05)
    for name, part in (("all.npz", found), ("some", subset(found, first=5))):
        convert(part, tmp_path / name)
        assert_equal(load_demonstrations(tmp_path / name), part)


def test_rlds_gives_cameras_and_text_or_what_is_asked_for(shared_data):
    folder = shared_data / "rlds"
    seen = load_demonstrations(folder).episodes[0].observations
    assert set(seen) == {*(f"image_{i}" for i in range(4)), "state", "language_instruction"}
    assert seen["language_instruction"][0].startswith("put cup") and seen["image_0"][9].std() > 10
    wanted = {"observations": "observation/image_0,language_embedding"}
    seen = load_demonstrations(folder, columns=wanted, split="val").episodes[0].observations
    assert {k: x.shape for k, x in seen.items()} == {
        "image_0": (10, 64, 64, 3),
        "language_embedding": (10, 512),
    }


def test_lerobot_leaves_out_a_camera_with_missing_videos_unless_asked(shared_data, caplog):
    seen = load_demonstrations(shared_data / "lerobot_v2").episodes[0].observations
    assert isinstance(seen, np.ndarray) and "cam_high are missing" in caplog.text
    filmed = load_demonstrations(
        shared_data / "lerobot_v2", columns={"observations": "observation"}
    )
    assert len(filmed) == 2 and "Only 2 of 100 episodes have their video" in caplog.text
    assert filmed.episodes[0].observations["images_cam_high"][5].std() > 10
    with pytest.raises(UserError, match=r"only a part of a data set; give .*lerobot_v2"):
        load_demonstrations(shared_data / "lerobot_v2/data/chunk-000")
