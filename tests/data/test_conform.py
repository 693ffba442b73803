import numpy as np
import pytest

from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC
from tfgail import Demonstrations, Episode, UserError
from tfgail.data.builtin import builtin_demonstrations
from tfgail.data.conform import conform_to_specs
from tfgail.data.infer import infer_specs
from tfgail.data.terminations import without_accidental_terminations

OBSERVATION = STEP_SPEC.observation


def one_episode(actions, observation_shape=(2,)):
    return Demonstrations([Episode(np.zeros((len(actions), *observation_shape)), actions)])


def test_a_mismatch_shows_both_shapes():
    with pytest.raises(UserError, match=r"observations have shape \(11,\).*\(2,\)"):
        conform_to_specs(one_episode([0], (11,)), OBSERVATION, DISCRETE)
    with pytest.raises(UserError, match=r"actions have shape \(3,\).*\(2,\)"):
        conform_to_specs(one_episode([[0.0, 0, 0]]), OBSERVATION, CONTINUOUS)


@pytest.mark.parametrize("wrong", [3, -1, 0.5])
def test_an_impossible_discrete_action_is_located(wrong):
    with pytest.raises(UserError, match=f"episode 0, the action at step 1 is {wrong}"):
        conform_to_specs(one_episode([0, wrong]), OBSERVATION, DISCRETE)


@pytest.mark.parametrize(
    "actions", [[2, 0], [[2], [0]], [2.0, 0.0], [[2.0], [0.0]], np.eye(3)[[2, 0]]]
)
def test_discrete_actions_in_any_spelling(actions):
    (episode,) = conform_to_specs(one_episode(actions, (1, 2)), OBSERVATION, DISCRETE).episodes
    np.testing.assert_array_equal(episode.actions, np.array([2, 0]), strict=True)
    assert episode.observations.shape == (2, 2)


def test_actions_are_clipped_with_one_notice(caplog):
    episode = Episode(np.zeros((2, 2)), [[-3.0, 2.0], [0.5, 2.0]])
    fitted = conform_to_specs(
        conform_to_specs(Demonstrations([episode] * 3), OBSERVATION, CONTINUOUS),
        OBSERVATION,
        CONTINUOUS,
    )
    np.testing.assert_array_equal(fitted.episodes[2].actions, [[-1, 2], [0.5, 2]])
    assert len(caplog.records) == 1 and "(25%)" in caplog.text


@pytest.mark.parametrize(
    ("lengths", "limit", "terminated"),
    [
        ([7, 5], 7, [False, True]),
        ([7, 7, 5], None, [True, True, True]),
        ([200, 200, 50], None, [False, False, True]),
        ([200, 200], 500, [False, False]),
        ([200, 150], 500, [True, True]),
    ],
)
def test_a_time_limit_marked_terminal_is_recognised(lengths, limit, terminated):
    episodes = [Episode(np.zeros((n, 2)), np.zeros(n, int), terminated=True) for n in lengths]
    fitted = conform_to_specs(Demonstrations(episodes), OBSERVATION, DISCRETE, limit).episodes
    assert [e.terminated for e in fitted] == terminated
    assert [e.truncated for e in fitted] == [not t for t in terminated]


@pytest.mark.parametrize(
    ("lengths", "kept"),
    [
        ([100, 100, 80], [100, 100]),
        ([100, *[95] * 10], [100, *[95] * 10]),
        ([100, 60, 50], [100, 60, 50]),
        ([99, 95], [99, 95]),
    ],
)
def test_rare_terminations_of_an_expert_that_survives_are_accidental(lengths, kept):
    episodes = [
        Episode(np.zeros(n), np.zeros(n), terminated=n < 100, truncated=True) for n in lengths
    ]
    assert (
        list(map(len, without_accidental_terminations(Demonstrations(episodes)).episodes)) == kept
    )


def test_specs_follow_from_the_data():
    for actions in ([0, 3], [[0.0], [3.0]]):
        spec = infer_specs(one_episode(actions))[1]
        assert (spec.shape, spec.dtype, spec.minimum, spec.maximum) == ((), np.int64, 0, 3)
    spec = infer_specs(one_episode([[-2.0], [2.0]]))[1]
    assert (spec.shape, spec.dtype, spec.minimum, spec.maximum) == ((1,), np.float32, -2, 2)


@pytest.mark.parametrize(("env_id", "good"), [("CartPole-v1", 500), ("Pendulum-v1", -160)])
def test_the_built_in_scripts_are_good_at_their_tasks(env_id, good):
    assert builtin_demonstrations(env_id).return_mean >= good


def signed_actions(scale, idle=0):
    """The first number is scaled, and the second stays inside its bounds."""
    first = np.append(scale * np.random.default_rng(0).normal(size=200), np.zeros(idle))
    return one_episode(np.stack([first, first * 0 + 2], 1))


@pytest.mark.parametrize("shown", [signed_actions(57), signed_actions(57, idle=300)])
def test_actions_in_other_units_are_refused(shown):
    with pytest.raises(UserError, match=r"other units.*number 0.*clip_actions = True"):
        conform_to_specs(shown, OBSERVATION, CONTINUOUS)
    (episode,) = conform_to_specs(shown, OBSERVATION, CONTINUOUS, clips_all=True).episodes
    assert np.abs(episode.actions[:, 0]).max() == 1


def test_a_gripper_of_bytes_is_refused_and_an_unclipped_expert_is_not():
    with pytest.raises(UserError, match="number 1"):
        conform_to_specs(one_episode([[0.5, 255.0], [0.5, 1.0]] * 9), OBSERVATION, CONTINUOUS)
    (episode,) = conform_to_specs(signed_actions(2), OBSERVATION, CONTINUOUS).episodes
    assert 0.55 < (np.abs(episode.actions[:, 0]) == 1).mean() < 0.7
