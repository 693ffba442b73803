"""Typed, named features: what each array of a task's observations and actions is.

That is decided once, by `TaskFeatures.of`, and stored with the actor. Networks, reports and exports
read it from here.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.specs import tensor_spec

from tfgail.core import specs
from tfgail.core.angles import Angle, angles_of, leaf_of
from tfgail.core.demonstrations import Demonstrations, Metadata, metadata_of
from tfgail.core.pixels import LARGE_SIDE, Pixels, channels_last_shape, pixels_of

# An integer observation with more values than this, over all its elements, is read as numbers.
_MAX_CHOICES = 4096


@dataclasses.dataclass(frozen=True)
class Feature:
    """One array of an observation or an action.

    Attributes:
        name: Its path in the nest, joined by "/", or "" for a lone array.
        kind: "number", "angle", "choice", "text", "image" or "depth".
        spec: Its tensor spec.
        pixels: For an image or depth, its layout and its scale.
        elements: The name of each of its numbers, if the recording gives them.
        units: The unit of each, or None for one that is unknown.
        angles: Those of its numbers that wrap around. If all do, its kind is "angle".
    """

    name: str
    kind: str
    spec: Any
    pixels: Pixels | None = None
    elements: tuple[str, ...] = ()
    units: tuple[str | None, ...] = ()
    angles: tuple[Angle, ...] = ()

    @property
    def is_image(self) -> bool:
        """Whether it goes through an image backbone, as depth does too."""
        return self.pixels is not None

    @property
    def is_large_image(self) -> bool:
        """Whether it is an image that is too large for a dense layer."""
        if self.pixels is None:
            return False
        return min(channels_last_shape(self.spec.shape, self.pixels.layout)[:2]) >= LARGE_SIDE

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "angle")

    def with_angles(self, angles: tuple[Angle, ...]) -> "Feature":
        if not (angles and self.is_numeric):
            return self
        kind = "angle" if len(angles) == specs.size(self.spec) else "number"
        return dataclasses.replace(self, kind=kind, angles=angles)


@dataclasses.dataclass(frozen=True)
class TaskFeatures:
    """The features of a task's observation and action, each in the structure of its spec."""

    observation: Any
    action: Any

    @classmethod
    def of(
        cls, observation_spec: Any, action_spec: Any, demonstrations: Demonstrations | None = None
    ) -> "TaskFeatures":
        """Decides the features from the specs, and from what the recording or its user said."""
        is_loaded = isinstance(demonstrations, Demonstrations)
        metadata = metadata_of(demonstrations) if demonstrations and is_loaded else Metadata()
        return cls(
            features_of(observation_spec, metadata), features_of(action_spec, metadata, "action")
        )

    @functools.cached_property
    def observation_spec(self) -> Any:
        return specs_in(self.observation)

    @functools.cached_property
    def action_spec(self) -> Any:
        return specs_in(self.action)

    @property
    def has_images(self) -> bool:
        return has_images(self.observation)

    @property
    def has_large_images(self) -> bool:
        return has_large_images(self.observation)

    def describe(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Returns each array's kind by its name, and an image's layout, for a reader."""
        return {
            field: {
                x.name: {"kind": x.kind} | ({"layout": x.pixels.layout} if x.pixels else {})
                for x in tf.nest.flatten(nest)
            }
            for field, nest in (("observation", self.observation), ("action", self.action))
        }

    def to_json(self) -> dict[str, Any]:
        return {"observation": _to_json(self.observation), "action": _to_json(self.action)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "TaskFeatures":
        return cls(_from_json(stored["observation"]), _from_json(stored["action"]))


def features_of(nest: Any, metadata: Metadata | None = None, field: str = "observation") -> Any:
    """Returns the nest with a `Feature` in place of each spec. Features stay as they are."""
    parts = tree.flatten_with_path(nest)
    if all(isinstance(part, Feature) for _, part in parts):
        return nest
    metadata = metadata or Metadata()
    angles = angles_of(metadata.angles, f"{field}s")
    features = []
    for index, (path, spec) in enumerate(parts):
        feature = _feature("/".join(map(str, path)), tensor_spec.from_spec(spec), metadata, field)
        features.append(feature.with_angles(tuple(x for x in angles if leaf_of(x, nest) == index)))
    return tf.nest.pack_sequence_as(nest, features)


def specs_in(features: Any) -> Any:
    return tf.nest.map_structure(lambda feature: feature.spec, features)


def has_images(nest: Any) -> bool:
    """Returns whether a nest of features, or of specs, has an image or depth."""
    return any(x.is_image for x in tf.nest.flatten(features_of(nest)))


def has_large_images(nest: Any) -> bool:
    """Returns whether a nest of features, or of specs, has an image too large for a dense layer."""
    return any(x.is_large_image for x in tf.nest.flatten(features_of(nest)))


def _feature(name: str, spec: Any, metadata: Metadata, field: str) -> Feature:
    def recorded(by_name: Mapping[str, Any], default: Any) -> Any:
        # A recording's only array fits a spec's only array, whatever each is called.
        is_lone = not name and len(by_name) == 1
        return next(iter(by_name.values())) if is_lone else by_name.get(name, default)

    if specs.is_text(spec):
        return Feature(name, "text", spec)
    shape, dtype, size = tuple(spec.shape), specs.numpy_dtype(spec), specs.size(spec)
    lows, highs = specs.bounds(spec)
    low, high = lows.min(initial=np.inf), highs.max(initial=-np.inf)
    if field == "observation":
        read_shape, *read = recorded(metadata.images, [None])
        if read_shape is not None and tuple(read_shape) == shape:
            pixels = Pixels(*read) if read else None
        else:
            pixels = pixels_of(name, shape, dtype, low, high)
        if pixels:
            return Feature(name, pixels.kind, spec, pixels)
        is_choice = dtype in (np.int32, np.int64) and (high - low + 1) * size <= _MAX_CHOICES
    else:
        is_choice = not specs.is_continuous(spec)
    listed = (recorded(getattr(metadata, f"{field}_{x}"), ()) for x in ("elements", "units"))
    elements, units = (tuple(x) if len(x) == size else () for x in listed)
    return Feature(name, "choice" if is_choice else "number", spec, None, elements, units)


def _to_json(nest: Any) -> dict[str, Any]:
    if isinstance(nest, Mapping):
        return {"dict": [[key, _to_json(part)] for key, part in nest.items()]}
    if not isinstance(nest, Feature):
        parts = {"list" if isinstance(nest, list) else "tuple": list(map(_to_json, nest))}
        fields = getattr(nest, "_fields", None)
        return parts | ({"type": type(nest).__name__, "fields": list(fields)} if fields else {})
    spec = nest.spec
    stored = {"name": nest.name, "kind": nest.kind, "shape": spec.shape.as_list()}
    stored |= {"dtype": spec.dtype.name, "spec_name": spec.name}
    if tensor_spec.is_bounded(spec):
        stored["bounds"] = [_bound_to_json(spec.minimum), _bound_to_json(spec.maximum)]
    optional = {
        "pixels": nest.pixels and nest.pixels._asdict(),
        "elements": list(nest.elements),
        "units": list(nest.units),
        "angles": [angle._asdict() for angle in nest.angles],
    }
    return stored | {key: value for key, value in optional.items() if value}


def _bound_to_json(bound: np.ndarray) -> Any:
    """Returns one value if all are the same. JSON has no infinity, so that is written as text."""
    bound = bound.flat[0] if len(np.unique(bound)) == 1 else bound
    return (bound if np.isfinite(bound).all() else np.asarray(bound).astype(str)).tolist()


def _from_json(stored: Mapping[str, Any]) -> Any:
    if "dict" in stored:
        return {key: _from_json(part) for key, part in stored["dict"]}
    if "list" in stored:
        return list(map(_from_json, stored["list"]))
    if "tuple" in stored:
        parts = tuple(map(_from_json, stored["tuple"]))
        make: Any = "fields" in stored and collections.namedtuple(stored["type"], stored["fields"])
        return make(*parts) if make else parts
    shape, dtype, name = stored["shape"], tf.as_dtype(stored["dtype"]), stored["spec_name"]
    spec = tf.TensorSpec(shape, dtype, name)
    if "bounds" in stored:
        low, high = (np.array(x, dtype.as_numpy_dtype) for x in stored["bounds"])
        spec = tensor_spec.BoundedTensorSpec(shape, dtype, low, high, name)
    return Feature(
        stored["name"],
        stored["kind"],
        spec,
        Pixels(**stored["pixels"]) if "pixels" in stored else None,
        tuple(stored.get("elements", ())),
        tuple(stored.get("units", ())),
        tuple(Angle(**angle) for angle in stored.get("angles", ())),
    )
