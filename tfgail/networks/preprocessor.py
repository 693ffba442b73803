"""The fixed first stage of the stack, which becomes part of every export."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgail.core import angles, specs
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.episode import each, leaves, rows
from tfgail.core.errors import UserError
from tfgail.networks.channels_last import ChannelsLast
from tfgail.networks.normalizer import Normalizer
from tfgail.ops.text import bag_of_words
from tfgail.storage.names import Module

# Standardised inputs are clipped to this many standard deviations.
CLIP = 10.0
_MAX_ONE_HOT_COLUMNS = 4096
_WORD_COLUMNS = 256
_BYTES_PER_FIT = 50_000_000

# Maps an observation to the network's input and the mask of legal actions.
Splitter = Callable[[Any], tuple[Any, Any]]


class Features(NamedTuple):
    """A batch of preprocessed observations, or the specs of one row of it.

    Attributes:
        vector: [N, F] floats: standardised numbers, then one-hot categories and bags of words.
        images: One [N, height, width, channels] tensor of floats in [0, 1] for each image.
        observation: The observations before standardising, with one batch axis.
        mask: The legal actions, or () if all are legal.
    """

    vector: Any
    images: tuple[Any, ...] = ()
    observation: Any = ()
    mask: Any = ()


@dataclasses.dataclass(frozen=True)
class _Layout:
    """The specs and leaf indices. A module would convert bare dicts and lists into its own."""

    given: Any
    features: Features
    numbers: list[int]
    categories: dict[int, range | None]
    images: list[int]


def merge_outer_axes(nest: Any, spec: Any) -> Any:
    """Reshapes each array to [N, *shape], where N is the product of its outer axes."""
    pairs = zip(tf.nest.flatten(nest), tf.nest.flatten(spec), strict=True)
    merged = [tf.cast(tf.reshape(x, [-1, *leaf.shape]), leaf.dtype) for x, leaf in pairs]
    return tf.nest.pack_sequence_as(spec, merged)


def zeros_of(spec: Any, *outer_shape: Any) -> Any:
    return tf.nest.map_structure(lambda s: tf.zeros([*outer_shape, *s.shape], s.dtype), spec)


class Preprocessor(Module):
    """Standardises numbers, one-hot encodes categories, scales pixels and counts words.

    Args:
        spec: The tensor spec of an observation.
        observation_fn: Maps a batch of observations to what is preprocessed in their place.
        splitter: Separates the mask of legal actions from the observation, before that.
        skip: The indices of leaves that an encoder reads from `Features.observation` itself.
        standardize: Whether it keeps statistics. Without them, numbers pass unchanged.

    Attributes:
        periods: One turn of each of the `numbers` that is an angle, and 0 for the others.
        periods_going_round: The same, for only those angles that cover the whole circle.
    """

    def __init__(
        self,
        spec: Any,
        observation_fn: Callable[[Any], Any] | None = None,
        splitter: Splitter | None = None,
        *,
        skip: Collection[int] = (),
        standardize: bool = True,
    ) -> None:
        super().__init__()
        for name, function in (("observation_fn", observation_fn), ("The splitter", splitter)):
            if function is not None and not callable(function):
                raise UserError(f"{name} must be a function, not {function!r}.")
        self.observation_fn, self.splitter = observation_fn, splitter
        self._changes_numbers = not isinstance(observation_fn, ChannelsLast | None)
        self._layout = _layout(spec, *self._transformed_specs(spec), skip)
        parts = tf.nest.flatten(self.spec.observation)
        width = sum(specs.size(parts[index]) for index in self._layout.numbers)
        self.normalizer = Normalizer([width]) if standardize else None
        self.periods, self.periods_going_round, self._centres = np.zeros((3, width), np.float32)

    def use_angles(self, listed: Iterable[Any]) -> None:
        """Moves the jump of each of `Metadata.angles` to where the demonstrations never go.

        It must come before any statistics. A user's `observation_fn` gets angles as recorded.
        """
        if self._changes_numbers:
            return
        given, parts = tf.nest.flatten(self._layout.given), tf.nest.flatten(self.spec.observation)
        starts, start = {}, 0
        for index in self._layout.numbers:
            starts[id(parts[index] if self.splitter else given[index])] = start
            start += specs.size(parts[index])
        for angle in angles.angles_of(listed, "observations"):
            leaf = angles.leaf_of(angle, self._layout.given)
            if leaf is not None and id(given[leaf]) in starts:
                column = starts[id(given[leaf])] + angle.element
                self.periods[column], self._centres[column] = angle.period, angle.centre
                self.periods_going_round[column] = angle.period * angle.goes_round

    def unwrapped(self, numbers: Any, floor: Any = tf.floor) -> Any:
        """Returns the columns of `numbers` with each angle brought nearest to its centre."""
        if not self.periods.any():
            return numbers
        return angles.nearest(numbers, self._centres, self.periods, floor)

    def stored_parts(self) -> dict[str, Any]:
        return {"normalizer": self.normalizer}

    @property
    def spec(self) -> Features:
        """The specs of one row of the result."""
        return self._layout.features

    @property
    def has_text(self) -> bool:
        return any(map(specs.is_text, tf.nest.flatten(self._layout.given)))

    def __call__(self, observation: Any) -> Features:
        """Preprocesses observations with any outer axes, which become one."""
        observation, mask = self._transform(self._merged(observation))
        parts = tf.nest.flatten(observation)
        columns = [self._numbers(parts)]
        if self.normalizer is not None:
            columns = [tf.clip_by_value(self.normalizer.normalize(columns[0]), -CLIP, CLIP)]
        columns += [_one_hot(parts[i], values) for i, values in self._layout.categories.items()]
        images = tuple(
            tf.cast(parts[i], tf.float32) * (1 / 255 if parts[i].dtype == tf.uint8 else 1.0)
            for i in self._layout.images
        )
        return Features(tf.concat(columns, -1), images, observation, mask)

    def numbers(self, observation: Any) -> tf.Tensor:
        """Returns the columns that the statistics describe, before standardising."""
        observation, _ = self._transform(self._merged(observation))
        return self._numbers(tf.nest.flatten(observation))

    def update(self, observation: Any, weights: tf.Tensor | None = None) -> None:
        """Adds observations to the statistics. `weights` have their outer shape."""
        if self.normalizer is not None:
            numbers = self.numbers(observation)
            weights = tf.ones(tf.shape(numbers)[:1]) if weights is None else weights
            self.normalizer.update(numbers, tf.reshape(weights, [-1]))

    def fit(self, demonstrations: Demonstrations) -> None:
        """Adds every demonstrated step to the statistics, and reads images only if it must."""
        self.use_angles(metadata_of(demonstrations).angles)
        if self.normalizer is None or not self._layout.numbers:
            return
        table = self.demonstrated_numbers(demonstrations)
        for block in np.array_split(table, table.nbytes // _BYTES_PER_FIT + 1):
            self.normalizer.update(block, tf.ones(len(block)))

    def demonstrated_numbers(self, demonstrations: Demonstrations) -> np.ndarray:
        """Returns `numbers` of every demonstrated step, in order."""
        if not self._layout.numbers:
            return np.zeros((demonstrations.num_steps, 0), np.float32)
        steps = [rows(e.observations, slice(len(e))) for e in demonstrations.episodes]
        if self.observation_fn or self.splitter:
            numbers = [self.numbers(each(np.asarray, episode)) for episode in steps]
        else:
            picked = ([leaves(episode)[i] for i in self._layout.numbers] for episode in steps)
            numbers = [np.hstack([np.reshape(x, (len(x), -1)) for x in xs]) for xs in picked]
        return self.unwrapped(np.concatenate(numbers, dtype=np.float32), np.floor)

    def mean_observation(self) -> Any:
        """Returns one observation of mean numbers, with zeros wherever no mean is known."""
        parts = tf.nest.flatten(zeros_of(self._layout.given))
        if self.normalizer is not None and not self._changes_numbers:
            # A splitter passes arrays on unchanged, so each can be traced back to its leaf.
            place = {id(part): index for index, part in enumerate(parts)}
            kept, _ = self._transform(tf.nest.pack_sequence_as(self._layout.given, parts))
            start = 0
            for part in (tf.nest.flatten(kept)[index] for index in self._layout.numbers):
                mean = self.normalizer.mean[start : (start := start + specs.size(part))]
                if id(part) in place:
                    parts[place[id(part)]] = tf.cast(tf.reshape(mean, part.shape), part.dtype)
        return tf.nest.pack_sequence_as(self._layout.given, parts)

    def _merged(self, observation: Any) -> Any:
        return merge_outer_axes(observation, self._layout.given)

    def _transform(self, observation: Any) -> tuple[Any, Any]:
        observation, mask = self.splitter(observation) if self.splitter else (observation, ())
        return self.observation_fn(observation) if self.observation_fn else observation, mask

    def _transformed_specs(self, spec: Any) -> tuple[Any, Any]:
        """An array that passes through unchanged keeps its spec, and so its bounds."""
        if not (self.splitter or self.observation_fn):
            return spec, ()
        zeros = zeros_of(spec, 2)
        known = dict(zip(map(id, tf.nest.flatten(zeros)), tf.nest.flatten(spec), strict=True))

        def spec_of(x: tf.Tensor) -> tf.TensorSpec:
            return known.get(id(x)) or tf.TensorSpec(x.shape[1:], x.dtype)

        observation, mask = self._transform(zeros)
        # A user's function gives numbers, whatever they were before.
        if self._changes_numbers:
            known = {}
        return tf.nest.map_structure(spec_of, (observation, mask))

    def _numbers(self, parts: list[tf.Tensor]) -> tf.Tensor:
        leaf_specs = tf.nest.flatten(self.spec.observation)
        columns = [
            tf.cast(tf.reshape(parts[i], [-1, specs.size(leaf_specs[i])]), tf.float32)
            for i in self._layout.numbers
        ]
        if not columns:
            return tf.zeros([tf.shape(parts[0])[0], 0])
        return self.unwrapped(tf.concat(columns, -1))


def _layout(given: Any, observation: Any, mask: Any, skip: Collection[int]) -> _Layout:
    numbers, images, width = [], [], 0
    categories: dict[int, range | None] = {}
    parts = tf.nest.flatten(observation)
    for index, spec in enumerate(parts):
        if index in skip:
            continue
        if specs.is_text(spec):
            categories[index], width = None, width + _WORD_COLUMNS
        elif specs.is_image(spec):
            images.append(index)
        elif values := _category_values(spec):
            categories[index], width = values, width + specs.size(spec) * len(values)
        else:
            numbers.append(index)
            width += specs.size(spec)
    image_specs = tuple(tf.TensorSpec(parts[index].shape) for index in images)
    features = Features(tf.TensorSpec([width]), image_specs, observation, mask)
    return _Layout(given, features, numbers, categories, images)


def _category_values(spec: Any) -> range | None:
    low, high = specs.bounds(spec)
    is_index = specs.numpy_dtype(spec) in (np.int32, np.int64)
    if is_index and (high.max() - low.min() + 1) * specs.size(spec) <= _MAX_ONE_HOT_COLUMNS:
        return range(int(low.min()), int(high.max()) + 1)
    return None


def _one_hot(part: tf.Tensor, values: range | None) -> tf.Tensor:
    if values is None:
        return bag_of_words(tf.reshape(part, [-1]), _WORD_COLUMNS)
    encoded = tf.one_hot(tf.cast(part, tf.int32) - values.start, len(values))
    return tf.reshape(encoded, [-1, part.shape[1:].num_elements() * len(values)])
