"""The migration of the 0.1.0 releases' exports, which hold no description of their actor."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

# Only flow heads, transformers and fine-tuned policies had variables of these names.
_BEYOND_AN_MLP = ("noise_table", "age_bias", "residual_strength")


def is_beyond_an_mlp(variables: Sequence[tf.Variable]) -> bool:
    return any(mark in variable.name for variable in variables for mark in _BEYOND_AN_MLP)


def queue_variable(variables: Sequence[tf.Variable]) -> int:
    """Returns the index of the variable that says how a policy with chunks plays them."""
    return next(index for index, x in enumerate(variables) if "queue_options" in x.name)


def vocabulary(saved_model: Path, size: int) -> list[str]:
    """Returns the word of each of an embedding's `size` rows, which the export's graph holds."""
    model = SavedModel.FromString((saved_model / "saved_model.pb").read_bytes())
    for node in model.meta_graphs[0].graph_def.node:
        if node.op == "Const" and node.attr["dtype"].type == tf.string.as_datatype_enum:
            table = tf.make_ndarray(node.attr["value"].tensor)
            if table.shape == (size,) and table[0] == b"":
                return [word.decode() for word in table.tolist()]
    return [""]
