import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import tfgail
from tests.helpers import FIRST, LAST, MID
from tfgail.core.episode import rows
from tfgail.networks.transformer.efficientnet import EfficientNet
from tfgail.networks.transformer.observation_tokenizer import ObservationTokenizer

SEEN = {
    "front": tf.TensorSpec([16, 16, 3], tf.uint8),
    "wrist": tf.TensorSpec([10, 20, 1], tf.uint8),
    "joints": tf.TensorSpec([2]),
    "says": tf.TensorSpec((), tf.string),
}
ACTIONS = {
    "arm": BoundedTensorSpec([2], tf.float32, [-1, 0], [1, 4]),
    "mode": BoundedTensorSpec([2], tf.int32, [1, 0], [2, 4]),
}
SMALL = {"width": 16, "image_channels": 8, "image_tokens": 2, "hidden": 16, "image_blocks": 1}


def network(**settings):
    made = tfgail.RoboticsTransformer(
        SEEN, ACTIONS, time_sequence_length=3, vocabulary=["lift it", "drop"], **SMALL, **settings
    )
    made.create_variables()
    for variable in made.trainable_variables:  # So that every input matters.
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.1))
    return made


def observations(*leading, seed=0):
    random = np.random.default_rng(seed)
    seen = {
        k: random.integers(256, size=(*leading, *SEEN[k].shape), dtype="u1")
        for k in ("front", "wrist")
    }
    seen["joints"] = random.normal(size=(*leading, 2)).astype(np.float32)
    seen["says"] = random.choice(["Lift it!", "drop it", "", "juggle"], leading).astype(object)
    return tf.nest.map_structure(tf.constant, seen)


def differs(first, second):
    """Rounding depends on the processor and on a value's place in its batch."""
    return ~np.isclose(first, second, rtol=1e-5, atol=1e-5)


def acted(model, seen, step_type):
    state, actions = model.get_initial_state(len(step_type)), []
    for time in range(step_type.shape[1]):
        action, state = model(rows(seen, np.s_[:, time]), step_type[:, time], state)
        actions.append(action)
    return tf.nest.map_structure(lambda *steps: np.stack(steps, 1), *actions)


def test_acting_step_by_step_equals_the_training_pass_and_encodes_each_frame_once(monkeypatch):
    model, seen = network(), observations(2, 5)
    step_type = tf.constant([[FIRST, MID, MID, MID, MID], [FIRST, MID, LAST, FIRST, MID]])
    encoded, encode = [], ObservationTokenizer.__call__
    monkeypatch.setattr(
        ObservationTokenizer, "__call__", lambda *a: encoded.append(x := encode(*a)) or x
    )
    stepwise = acted(model, seen, step_type)
    assert [len(tokens) for tokens in encoded] == [2] * 5
    # The first window holds its episodes' starts. The last holds a full history, or padding.
    for window, compared in ((np.s_[:, :3], np.s_[:, :2]), (np.s_[:, 2:], np.s_[:, 2:])):
        whole, _ = model(rows(seen, window), step_type[window])
        for key in ACTIONS:
            assert not differs(whole[key][compared], stepwise[key][window][compared]).any()
    assert len(np.unique(stepwise["arm"])) > 5
    assert stepwise["mode"][..., 0].min() >= 1 and stepwise["mode"][..., 0].max() <= 2


def test_no_later_frame_or_target_changes_an_earlier_output():
    model, seen, other = network(), observations(4, 3), observations(4, 3, seed=1)

    def outputs(changed_key=None, at=2, target=0.5):
        last = np.arange(3) == at
        mixed = dict(seen)
        if changed_key:
            where = last.reshape(3, *[1] * SEEN[changed_key].shape.rank)
            mixed[changed_key] = tf.where(where, other[changed_key], seen[changed_key])
        arm = np.where(last[:, None], target, np.full((4, 3, 2), 0.5))
        model.set_actions({"arm": arm, "mode": np.ones((4, 3, 2))})
        actions, _ = model(mixed, tf.fill([4, 3], MID))
        return model.get_actor_loss().numpy(), actions["arm"].numpy()

    loss, actions = outputs()
    for key in SEEN:
        assert differs(outputs(key)[0], loss).any(0).tolist() == [False, False, True]
        assert differs(outputs(key, at=0)[0], loss).any(0).all()
    other_loss, other_actions = outputs(at=0, target=0.9)
    assert not differs(other_actions, actions).any()
    assert differs(other_loss, loss).any(0).tolist() == [True, False, False]


def test_film_starts_as_the_identity_and_augmentation_is_for_training_only():
    model = tfgail.RoboticsTransformer(
        SEEN, ACTIONS, vocabulary=["drop"], augmentation=0.2, **SMALL
    )
    seen = observations(2, 6)
    model.set_actions({"arm": tf.zeros([2, 6, 2]), "mode": tf.ones([2, 6, 2])})

    def loss(seen, **options):
        model(seen, **options)
        return model.get_actor_loss().numpy()

    assert not differs(loss(seen), loss(seen | {"says": tf.fill([2, 6], "drop")})).any()
    assert differs(loss(seen), loss(seen, training=True)).any()


def test_a_chunk_is_played_out_unless_the_episode_ends():
    model, seen = network(chunk_size=3, chunk_steps=2), observations(2, 4)
    step_type = tf.constant([[FIRST, MID, MID, MID], [FIRST, FIRST, MID, MID]])
    other = tf.nest.map_structure(
        lambda a, b: tf.concat([a[:, :1], b[:, 1:2], a[:, 2:]], 1), seen, observations(2, 4, seed=1)
    )
    same = ~differs(*(acted(model, x, step_type)["arm"] for x in (seen, other))).any(-1)
    assert same[0, :2].all() and not same[0, 2:].all() and not same[1, 1]


def test_bins_can_span_the_datas_quantiles():
    actions = np.append(np.linspace(10, 20, 99), 1e6)[:, None]
    demonstrations = tfgail.Demonstrations([tfgail.Episode(np.zeros((100, 1)), actions)])
    make = functools.partial(
        tfgail.RoboticsTransformer, tf.TensorSpec([1]), tf.TensorSpec([1]), bins=1
    )
    action, _ = make(demonstrations=demonstrations, action_quantile=0.05)(tf.zeros([1, 1]))
    assert action.numpy().item() == pytest.approx(np.quantile(actions, [0.05, 0.95]).mean())
    with pytest.raises(tfgail.UserError, match="bounds in the spec"):
        make()


@pytest.mark.parametrize(
    ("mean", "variance", "rescaled"),
    [
        ([0.1, 0.2, 0.3], [0.5, 0.04, 1.0], False),
        # Keras' ImageNet model divides by the root of this variance once more.
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], True),
    ],
)
def test_an_efficientnet_with_weights_from_a_file_starts_as_keras_own(
    tmp_path, monkeypatch, mean, variance, rescaled
):
    from keras.src.applications import efficientnet

    def thin(**settings):  # Of the same build, and quick to make
        return efficientnet.EfficientNet(0.1, 0.1, 224, **settings)

    monkeypatch.setattr(tf.keras.applications, "EfficientNetB0", thin)
    reference = thin(include_top=False, weights=None)
    reference.layers[2].set_weights([np.float32(mean), np.float32(variance), np.int64(0)])
    for variable in reference.trainable_variables:
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.3))
    reference.save_weights(tmp_path / "w.h5")
    pixels = tf.random.uniform([2, 32, 32, 3])
    found = EfficientNet("EfficientNetB0", 3, 4, str(tmp_path / "w.h5"))(pixels, tf.ones([2, 4]))
    if rescaled:
        pixels = (pixels - mean) / np.sqrt(np.float32(variance)) + mean
    wanted = reference(255 * pixels).numpy()
    np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert np.abs(wanted[0] - wanted[1]).max() > 1e-2
