"""Pretrained encoders are the ones that a run recorded, and the networks that they claim to be."""

import json
import shutil

import numpy as np
import pytest

from tests.training.test_flow import write_resnet
from tfgail import UserError
from tfgail.networks.pretrained import pinned
from tfgail.networks.resnet import ResNet


def rewrite(folder, changes):
    safetensors, path = pytest.importorskip("safetensors.numpy"), folder / "model.safetensors"
    safetensors.save_file(
        {k: x.copy() for k, x in safetensors.load_file(path).items()} | changes, path
    )


def first_weights(name):
    return ResNet(name, trainable=False).stored_parts()["stem"].stored_parts()["kernel"].numpy()


def test_a_model_of_the_hub_stays_at_its_recorded_revision(tmp_path, monkeypatch):
    hub, old, new = pytest.importorskip("huggingface_hub"), "a" * 40, "b" * 40
    write_resnet(tmp_path / old)
    rewrite(
        shutil.copytree(tmp_path / old, tmp_path / new), {"conv1.weight": np.ones((4, 3, 7, 7))}
    )
    main = [old]
    monkeypatch.setattr(
        hub,
        "hf_hub_download",
        lambda _, file, revision: str(tmp_path / (revision or main[0]) / file),
    )
    with pinned(revisions := {}):
        trained_with = first_weights("someone/net")
    main[0] = new
    assert revisions == {"someone/net": old}
    assert not np.array_equal(first_weights("someone/net"), trained_with)
    np.testing.assert_array_equal(first_weights(f"someone/net@{old}"), trained_with)
    with pinned(revisions):
        np.testing.assert_array_equal(first_weights("someone/net"), trained_with)


def test_a_folder_whose_files_have_changed_is_refused(tmp_path):
    write_resnet(folder := tmp_path / "net")
    with pinned({}):
        first_weights(str(folder))
        rewrite(folder, {"conv1.weight": np.ones((4, 3, 7, 7))})
        with pytest.raises(UserError, match="not those that the run was trained with"):
            first_weights(str(folder))


def test_a_variant_is_refused_by_its_weights_or_its_description(tmp_path):
    write_resnet(folder := tmp_path / "net")
    rewrite(
        folder, dict.fromkeys(["fc.weight"], np.ones(1)) | {"layer4.0.conv1.weight": np.ones(1)}
    )
    assert ResNet(str(folder), trainable=False).channels == 4
    for described in ({"architecture": "resnetblur18"}, {"downsample_in_bottleneck": True}):
        (folder / "config.json").write_text(json.dumps(described))
        with pytest.raises(UserError, match=f"not a plain ResNet.*{next(iter(described))}"):
            ResNet(str(folder), trainable=False)
    rewrite(folder, {"layer1.0.se.fc1.weight": np.ones(1)})
    with pytest.raises(UserError, match=r"not a plain ResNet.*layer1\.0\.se\.fc1"):
        ResNet(str(folder), trainable=False)
