"""What cloning takes from the demonstrated actions: position targets' anchors, and rare pulses."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.angles import angles_of, nearest
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.episode import leaves
from tfgail.data.cleaning.links import find_links
from tfgail.data.cleaning.pulses import find_pulses
from tfgail.data.cleaning.signals import Column, Table
from tfgail.data.cleaning.stage import steps_of
from tfgail.networks.action_codec import ActionCodec
from tfgail.networks.heads.relative import Anchor
from tfgail.networks.preprocessor import Preprocessor

# An anchor must leave at most the first fraction of its action's standard deviation, and half of
# the action's numbers must have one that leaves the second. Fingers that press on an object
# follow their targets more loosely, and offsets would let them give way.
_MAX_LEFT, _MAX_TYPICAL_LEFT = 0.5, 0.25


def find_anchors(
    demonstrations: Demonstrations, preprocessor: Preprocessor, action_spec: Any
) -> list[Anchor]:
    """Returns the actions that a number of the state follows. The data must fit the specs."""
    angles, codec = metadata_of(demonstrations).angles, ActionCodec(action_spec)
    codec.use_angles(angles_of(angles, "actions"), action_spec)
    states = _table(preprocessor.demonstrated_numbers(demonstrations), demonstrations)
    actions = _table(_flat_actions(demonstrations), demonstrations)
    actions = _table(codec.unwrapped(actions.values, np.floor), demonstrations)
    pairs = [
        (x.action, x.state, x.slope)
        for x in find_links(states, actions)
        if x.pulls and not x.is_rate and not codec.goes_round[x.action]
    ]
    # An angle that goes all the way round is no line in its state, since they wrap at other steps.
    pairs += [
        (action, state, float(codec.periods[action] / preprocessor.periods[state]))
        for action in np.flatnonzero(codec.goes_round).tolist()
        for state in np.flatnonzero(preprocessor.periods).tolist()
    ]
    best: dict[int, tuple[float, Anchor]] = {}
    for action, state, slope in pairs:
        offsets = actions.values[:, action] - slope * states.values[:, state]
        offsets = nearest(offsets, offsets[0], codec.periods[action])
        left = float(offsets.std() / actions.values[:, action].std())
        if codec.is_continuous[action] and 0 < left < best.get(action, [_MAX_LEFT])[0]:
            best[action] = left, Anchor(action, state, slope, offsets.min(), offsets.max())
    close = sum(left < _MAX_TYPICAL_LEFT for left, _ in best.values())
    if not close or 2 * close < (~actions.is_choice).sum():
        return []
    anchors = [anchor for _, anchor in best.values()]
    # Beside them, an angle with no anchor is learned on its arc.
    for index in set(np.flatnonzero(codec.periods).tolist()) - {x.action for x in anchors}:
        centre, reach = float(codec.center[index]), float(codec.radius[index])
        anchors.append(Anchor(index, 0, 0.0, centre - reach, centre + reach))
    return anchors


class PulseWeights:
    """Gives each step a weight, which is above 1 where its action has a rare pulse.

    Args:
        demonstrations: The expert's episodes, in the shapes of the specs.
        preprocessor: The actor's preprocessor.
    """

    def __init__(self, demonstrations: Demonstrations, preprocessor: Preprocessor) -> None:
        self._pulses, self._numbers = [], preprocessor.numbers
        if "pulses" in steps_of(demonstrations):
            actions = _table(_flat_actions(demonstrations), demonstrations)
            # Only a switch has an echo, and a function of the observations would read every image.
            states = actions.values[:, :0]
            is_costly = preprocessor.spec.images and (
                preprocessor.observation_fn or preprocessor.splitter
            )
            has_switch = any(len(np.unique(x)) == 2 for x in actions.values.T[actions.is_choice])
            if has_switch and not is_costly:
                states = preprocessor.demonstrated_numbers(demonstrations)
            self._pulses = find_pulses(_table(states, demonstrations), actions)

    def __bool__(self) -> bool:
        return bool(self._pulses)

    def __call__(self, observation: Any, flat: tf.Tensor) -> tf.Tensor:
        """Returns the weights, [N], of observations with any outer axes, and flat actions."""
        weights = tf.ones(tf.shape(flat)[:1])
        for pulse in self._pulses:
            change = flat[:, pulse.column] - pulse.rest
            if pulse.echo is not None:
                change -= pulse.slope * self._numbers(observation)[:, pulse.echo]
            is_active = tf.abs(change) > pulse.margin
            weights = tf.maximum(weights, pulse.weight * tf.cast(is_active, tf.float32))
        return weights


def _flat_actions(demonstrations: Demonstrations) -> np.ndarray:
    episodes = demonstrations.episodes
    rows = [np.hstack([x.reshape(len(x), -1) for x in leaves(e.actions)]) for e in episodes]
    return np.concatenate(rows, dtype=np.float32)


def _table(values: np.ndarray, demonstrations: Demonstrations) -> Table:
    columns = tuple(Column(0, "", index, str(index)) for index in range(values.shape[1]))
    return Table(values, columns, np.cumsum([0, *map(len, demonstrations.episodes)]))
