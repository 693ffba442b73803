"""Notices a discriminator that has won."""

import tensorflow as tf

from tfgail.agents.adversary import Verdict
from tfgail.core.errors import notice

_ACCURACY = 0.99
_UPDATES = 30


class SaturationWatch(tf.Module):
    """Warns once, when both sides have been told apart almost perfectly many times running."""

    def __init__(self) -> None:
        super().__init__()
        self._streak = tf.Variable(0, trainable=False, name="streak")

    def see(self, verdict: Verdict) -> None:
        saturated = tf.minimum(verdict.expert_accuracy, verdict.policy_accuracy) > _ACCURACY
        warned = self._streak >= _UPDATES
        streak = self._streak.assign(tf.where(saturated | warned, self._streak + 1, 0))
        tf.cond(streak == _UPDATES, _warn, lambda: None)


def _warn() -> None:
    message = (
        f"The discriminator has been over {_ACCURACY:.0%} right on both sides for {_UPDATES} "
        "updates, so its reward may say little. If the policy does not improve, raise "
        "gradient_penalty, or check that the demonstrations come from this environment."
    )
    tf.py_function(lambda: notice(message), [], [])
