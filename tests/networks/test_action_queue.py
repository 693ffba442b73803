import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tests.helpers import FIRST, MID
from tfgail import UserError
from tfgail.core.queue_options import QueueOptions
from tfgail.networks.action_codec import ActionCodec
from tfgail.networks.action_queue import ActionQueue
from tfgail.networks.preprocessor import zeros_of

SPEC = BoundedTensorSpec((), tf.float32, 0, 999), BoundedTensorSpec((), tf.int32, 0, 999)


def played(step_types, **options):
    """The plan that is offered at step t is 100 t, 100 t + 1, ..., as a number and as a choice."""
    queue = ActionQueue(ActionCodec(SPEC), QueueOptions(6, **options))
    state, actions = zeros_of(queue.state_spec, 1), []
    for time, step_type in enumerate(step_types):
        plan = np.float32(100 * time + np.arange(6))[None, :, None].repeat(2, 2)
        action, state = queue.pop(
            queue.push(queue.cleared(state, tf.fill([1, 1], step_type)), plan)
        )
        actions.append(action[0])
    return np.transpose(actions)


@pytest.mark.parametrize(
    ("options", "numbers", "choices"),
    [
        ({"chunk_steps": 3}, [0, 1, 2, 300], None),
        ({"chunk_steps": 2, "delay": 3}, [3, 4, 203, 204], None),
        ({"chunk_steps": 3, "speed": 2}, [1, 3, 5, 301], None),
        ({"chunk_steps": 4, "speed": 0.5}, [0, 0, 0.5, 1], [0, 0, 0, 1]),
        (
            {"chunk_steps": 1, "blend": 0.5},
            [0, 100.5 / 1.5, 251 / 1.75, (300 + 201 / 2 + 102 / 4 + 3 / 8) / 1.875],
            [0, 100, 200, 300],
        ),
    ],
)
def test_each_option_plays_the_plans_as_worked_out_by_hand(options, numbers, choices):
    found = played([FIRST, MID, MID, MID], **options)
    np.testing.assert_allclose(found, [numbers, choices or numbers], rtol=1e-5)


def test_a_new_episode_keeps_nothing_of_the_last():
    assert played([FIRST, MID, FIRST, MID], chunk_steps=4, blend=1)[0].tolist() == [0, 1, 200, 201]


def test_options_that_would_run_past_the_plan_are_refused():
    with pytest.raises(UserError, match="chunk_steps must be at most 2"):
        QueueOptions(6, 3, speed=2, delay=1)
