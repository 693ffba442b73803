"""What an array is gets decided once, and an image reaches the network whatever its layout."""

import collections
import json

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import tfgail
from tfgail.core.demonstrations import with_episodes
from tfgail.core.features import TaskFeatures, features_of
from tfgail.core.masks import MaskSplitter
from tfgail.data.infer import infer_specs
from tfgail.networks.preprocessor import Preprocessor
from tfgail.ops import images
from tfgail.storage.migrations.features import released_features

ACTION = BoundedTensorSpec([2], tf.float32, [-1, -np.inf], [0.1, np.inf])
RANDOM = np.random.default_rng(0)


def recording(observations):
    actions = RANDOM.random((len(tf.nest.flatten(observations)[0]), 2))
    return tfgail.load_demonstrations({"observations": observations, "actions": actions})


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (tf.TensorSpec([3, 16, 16], tf.uint8), "image"),
        (tf.TensorSpec([48, 48], tf.uint8), "image"),
        (BoundedTensorSpec([16, 16, 3], tf.float32, 0, 255), "image"),
        (tf.TensorSpec([3, 64, 64]), "image"),
        (tf.TensorSpec([48, 48], tf.uint16), "depth"),
        (tf.TensorSpec([48, 48]), "depth"),
        *((BoundedTensorSpec([16, 16, 1], tf.float32, 0, x), "depth") for x in (1, 5, 255, 4000)),
        (BoundedTensorSpec([19, 19], tf.uint8, 0, 2), "number"),
        (tf.TensorSpec([10, 24]), "number"),
        (BoundedTensorSpec([9, 9], tf.int64, 0, 2), "choice"),
        (tf.TensorSpec((), tf.string), "text"),
    ],
)
def test_a_spec_alone_gives_the_kind(spec, kind):
    assert features_of(spec).kind == kind


def test_the_recording_and_its_user_overrule_the_spec():
    board = {"observations": RANDOM.integers(3, size=(5, 9, 9), dtype="u1"), "actions": np.ones(5)}
    spec = tf.TensorSpec([9, 9], tf.uint8)
    told = tfgail.load_demonstrations(board, images={"observations": "hw"}, observation_spec=spec)
    assert TaskFeatures.of(spec, ACTION).observation.kind == "number"
    assert TaskFeatures.of(spec, ACTION, told).observation.pixels.layout == "hw"


def test_features_survive_json():
    pair = collections.namedtuple("Pair", "b a")(tf.TensorSpec([1]), tf.TensorSpec((), tf.string))
    spec = {"eye": BoundedTensorSpec([3, 40, 40], tf.uint8, 0, 255), "rest": (pair, ACTION)}
    demonstrations = with_episodes(
        known := recording(np.zeros((3, 1))),
        known.episodes,
        angles=[("observations", "rest/0/b", 0, 360.0, 0.0, 180.0, -180.0)],
        action_elements={"": ["x", "y"]},
        action_units={"": ["m", None]},
    )
    features = TaskFeatures.of(spec, ACTION, demonstrations)
    assert features.observation["rest"][0].b.kind == "angle"
    assert (features.action.elements, features.action.units) == (("x", "y"), ("m", None))
    read = TaskFeatures.from_json(json.loads(json.dumps(features.to_json(), allow_nan=False)))
    assert read == features and read.observation_spec == spec and read.action_spec == ACTION


@pytest.mark.parametrize(
    "recorded",
    [
        lambda x: x[..., :3],
        lambda x: x[..., 0],
        lambda x: x[..., :4].transpose(0, 3, 1, 2),
        lambda x: np.stack([x[..., :3], x[..., 3:]], 1),
        lambda x: np.stack([x[..., :3], x[..., 3:]], 1).transpose(0, 1, 4, 2, 3),
    ],
    ids=["hwc", "hw", "chw", "shwc", "schw"],
)
def test_each_layout_reaches_the_network_channels_last(recorded):
    pixels = RANDOM.integers(256, size=(3, 32, 40, 6), dtype=np.uint8)
    frames = recorded(pixels)
    spec = {"bytes": tf.TensorSpec(frames.shape[1:], tf.uint8)}
    spec["floats"] = BoundedTensorSpec(
        frames.shape[1:], tf.float32, 0, 255 if frames.ndim > 4 else 1
    )
    floats = frames / 255 * spec["floats"].maximum
    found = Preprocessor(spec)({"bytes": frames, "floats": floats}).images
    assert len(found) == 2
    for image in found[: 1 if frames.ndim == 3 else 2]:
        np.testing.assert_allclose(image, pixels[..., : frames[0].size // 1280] / 255, atol=1e-6)


def test_depth_is_the_same_in_any_unit_and_keeps_its_distance():
    millimetres = RANDOM.integers(900, 1100, size=(6, 32, 32)) + 100 * np.arange(6)[:, None, None]
    seen = []
    for depth in (millimetres.astype(np.uint16), np.float32(millimetres / 1000), millimetres / 2e3):
        demonstrations = recording(depth)
        spec = infer_specs(demonstrations)[0]
        preprocessor = Preprocessor(TaskFeatures.of(spec, ACTION, demonstrations).observation)
        preprocessor.fit(demonstrations)
        seen.append(preprocessor(depth).images[0].numpy())
    np.testing.assert_allclose(seen[1:], [seen[0]] * 2, atol=1e-4)
    assert np.diff(seen[0].mean((1, 2, 3))).min() > 0.03 and 0 < seen[0].min() < seen[0].max() < 1


def test_a_fine_pattern_is_averaged_and_a_ramp_keeps_its_place():
    stripes = np.uint8(255 * (np.arange(640) % 2)) + np.zeros((1, 480, 3, 1), np.uint8)
    assert (images.resized(tf.constant(stripes.swapaxes(2, 3)), (72, 96)) == 128).numpy().all()
    ramp = np.float32(np.add.outer(np.arange(100), np.arange(131)))[None, ..., None]
    wanted = tf.image.resize(tf.nn.avg_pool2d(ramp, 3, 3, "VALID"), (30, 39))
    np.testing.assert_allclose(images.resized(tf.constant(ramp), (30, 39)), wanted, atol=0.02)
    np.testing.assert_allclose(
        images.resized(tf.constant(np.uint8(ramp)), (30, 39)), wanted, atol=1
    )


def test_patches_and_the_mean_colour_are_tensorflows_own():
    pixels = tf.random.stateless_uniform([2, 8, 12, 3], [0, 0])
    np.testing.assert_array_equal(images.patches(pixels, 4), tf.nn.space_to_depth(pixels, 4))
    np.testing.assert_allclose(images.mean_colour(pixels), np.mean(pixels, (1, 2)), 1e-5)


def test_frames_that_were_reduced_beforehand_give_the_same_features():
    frames = RANDOM.integers(256, size=(2, 3, 3, 100, 131), dtype=np.uint8)
    spec = {"a_mask": tf.TensorSpec([2]), "eye": tf.TensorSpec([3, 100, 131], tf.uint8)}
    preprocessor = Preprocessor(spec, splitter=MaskSplitter("a_mask"))
    preprocessor.reduce_to([(30, 39)])
    ((index, camera),) = preprocessor.cameras.items()
    small = camera.reduce(frames.reshape(6, 3, 100, 131)).numpy()
    assert (index, small.shape, small.dtype) == (1, (6, 30, 39, 3), np.uint8)
    whole, reduced = (
        preprocessor({"a_mask": np.ones((2, 3, 2)), "eye": x}).images[0]
        for x in (frames, small.reshape(2, 3, 30, 39, 3))
    )
    np.testing.assert_array_equal(whole, reduced)


def test_a_released_run_keeps_the_features_that_its_weights_need():
    turning = (np.arange(40)[:, None] / 3 * [1, 0.01]) % (2 * np.pi)
    colour = RANDOM.integers(256, size=(40, 3, 32, 32), dtype=np.uint8)
    shown = recording({"colour": colour, "depth": np.uint16(colour[:, 0]), "joints": turning})
    features = TaskFeatures.of(*infer_specs(shown), shown)

    def read(has_env, reads_any_layout=False):
        options = {"has_env": has_env, "reads_any_layout": reads_any_layout, "finds_angles": True}
        found = released_features(features, shown, **options).observation
        assert [angle.element for angle in found.pop("joints").angles] == [0]
        return [(x.kind, x.spec.shape, x.spec.dtype) for x in found.values()]

    assert read(False) == [("image", [32, 32, 3], tf.uint8), ("number", [32, 32, 1], tf.float32)]
    assert read(True) == [("number", [3, 32, 32], tf.uint8), ("number", [32, 32], tf.float32)]
    assert [kind for kind, *_ in read(True, reads_any_layout=True)] == ["image", "number"]
