"""The adapter to TensorFlow's object-based checkpoints, and to the private names that it needs."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

_Trackable = tf.__internal__.tracking.Trackable
_AutoTrackable = tf.__internal__.tracking.AutoTrackable
_LegacyOptimizer = tf.keras.optimizers.legacy.Optimizer
_OPTIMIZERS = (_LegacyOptimizer, tf.keras.optimizers.Optimizer, tf.compat.v1.train.Optimizer)


def is_trackable(value: Any) -> bool:
    return isinstance(value, _Trackable)


def is_checkpoint(save_type: Any) -> bool:
    """Returns whether TensorFlow is listing children for a checkpoint, and not a SavedModel."""
    return getattr(save_type, "value", save_type) == "checkpoint"


def attributes(module: tf.Module) -> dict[str, Any]:
    """Returns the attributes that TensorFlow tracks."""
    return _AutoTrackable._trackable_children(module)


def walk(root: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields each object that a checkpoint of `root` holds, with its shortest path."""
    queue: collections.deque[tuple[tuple[str, ...], Any]] = collections.deque([((), root)])
    seen = {id(root): root}
    while queue:
        yield (item := queue.popleft())
        path, parent = item
        if is_trackable(parent) and not isinstance(parent, tf.Variable):
            for name, child in tf.train.TrackableView.children(parent).items():
                if id(child) not in seen:
                    seen[id(child)] = child
                    queue.append(((*path, name), child))


def create_slots(optimizer: Any, variables: Sequence[tf.Variable]) -> None:
    """Builds one of Keras' legacy optimisers. Those of `tf.compat.v1` build themselves."""
    if isinstance(optimizer, _LegacyOptimizer):
        optimizer._create_all_weights(variables)
    elif isinstance(optimizer, tf.keras.optimizers.Optimizer):
        optimizer.build(variables)


def is_built(optimizer: tf.keras.optimizers.Optimizer) -> bool:
    return getattr(optimizer, "_built", False)


def exclude_settings(optimizer: Any, earlier_places: Callable[[], list[int]] | None = None) -> None:
    """Keeps a Keras optimiser's hyperparameters out of checkpoints, and ignores stored ones.

    Args:
        optimizer: Any object. Only a Keras optimiser is changed, and only once.
        earlier_places: If given, the optimiser's slots are stored as one list named "slots". In a
            checkpoint that has Keras' own lists, it gives today's index for each position.
    """
    if not isinstance(optimizer, _OPTIMIZERS[:2]) or "_trackable_children" in vars(optimizer):
        return
    kind = type(optimizer)
    settings = {"_learning_rate", "_current_learning_rate", *getattr(optimizer, "_hyper", ())}
    own = kind._trackable_children(optimizer) if earlier_places else {}
    lists = {name: child for name, child in own.items() if isinstance(child, list)}
    reordered = tf.Module()  # TensorFlow holds only weak references to what it is restoring.

    def children(*args: Any, **kwargs: Any) -> dict[str, Any]:
        found = kind._trackable_children(optimizer, *args, **kwargs)
        kept = {name: x for name, x in found.items() if name not in settings and name not in lists}
        return kept | ({"slots": lists["_variables"]} if lists else {})

    def lookup(name: str, cached_dependencies: Any = None) -> Any:
        if cached_dependencies is not None and name in settings:  # It is being restored.
            return tf.Variable(0.0)
        if cached_dependencies is not None and earlier_places and name in lists:
            if name != "_variables" and len(lists[name]) == len(places := earlier_places()):
                setattr(reordered, name, [lists[name][index] for index in places])
            return getattr(reordered, name, None)
        return kind._lookup_dependency(optimizer, name, cached_dependencies)

    vars(optimizer).update(_trackable_children=children, _lookup_dependency=lookup)


class Unstored(tf.Module):
    """A module whose variables are settings: a SavedModel holds them, and a checkpoint does not."""

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {} if is_checkpoint(save_type) else super()._trackable_children(save_type, **kwargs)


class DiscardedOptimizer(tf.__internal__.tracking.Trackable):
    """Consumes the stored state of an Adam optimiser that is no longer needed."""

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> tf.Variable:
        return tf.Variable(0, dtype=tf.int64 if name == "iter" else tf.float32)

    def _create_or_restore_slot_variable(self, variable: tf.Variable, **_: Any) -> tf.Variable:
        return tf.Variable(tf.zeros_like(variable))


def write(root: Any, prefix: str) -> None:
    """Writes a checkpoint of `root`, an agent."""
    _checkpoint(root).write(prefix)


def read(root: Any, prefix: str) -> None:
    """Restores all of `root` from all of a checkpoint, and raises `AssertionError` otherwise.

    A stock agent's optimiser makes its variables in its first update, and is restored then.
    """
    status = _checkpoint(root).read(prefix).expect_partial()
    status.assert_existing_objects_matched()
    nodes = status._checkpoint.object_graph_proto.nodes
    matched, objects = status._checkpoint.matched_proto_ids, status._checkpoint.object_by_proto_id
    optimizers = [nodes[i] for i, each in objects.items() if isinstance(each, _OPTIMIZERS)]
    deferred = {slot.slot_variable_node_id for node in optimizers for slot in node.slot_variables}
    while optimizers:
        children = {child.node_id for child in optimizers.pop().children} - deferred
        deferred |= children
        optimizers += [nodes[index] for index in children]
    for index, node in enumerate(nodes):
        if node.attributes and index not in matched and index not in deferred:
            raise AssertionError(f"Nothing takes {node.attributes[0].checkpoint_key}.")


def _checkpoint(root: Any) -> tf.train.Checkpoint:
    for _, child in walk(root):
        exclude_settings(child)
    return tf.train.Checkpoint(agent=root)
