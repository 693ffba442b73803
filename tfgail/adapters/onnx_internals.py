"""Runs tf2onnx's stages one by one, so that the branches of a `tf.cond` get their input shapes.

Freezing a graph loses those shapes, and tf2onnx then fails on convolutions and negative axes in the
branch in which a chunked policy makes its plans.
"""

from typing import Any

import tensorflow as tf


def to_onnx(tf2onnx: Any, function: Any, opset: int) -> bytes:
    """Converts a concrete function of named tensors that returns a dict."""
    inputs, outputs = (
        [x.name for x in tensors if x.dtype != tf.resource]
        for tensors in (function.inputs, function.outputs)
    )
    with tf.device("/cpu:0"):
        frozen = tf2onnx.tf_loader.from_function(function, inputs, outputs)
        _add_branch_shapes(frozen)
        model, _ = tf2onnx.convert._convert_common(
            frozen,
            name=function.name,
            continue_on_error=True,
            opset=opset,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=tf2onnx.convert.tensor_names_from_structed(function, inputs, outputs),
        )
    return model.SerializeToString()


def _add_branch_shapes(definition: tf.compat.v1.GraphDef) -> None:
    functions = {each.signature.name: each for each in definition.library.function}
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    for operation in graph.get_operations():
        if operation.type not in ("If", "StatelessIf"):
            continue
        for branch in map(operation.get_attr, ("then_branch", "else_branch")):
            for index, tensor in enumerate(operation.inputs[1:]):
                shapes = tf.compat.v1.AttrValue(list={"shape": [tensor.shape.as_proto()]})
                functions[branch.name].arg_attr[index].attr["_output_shapes"].CopyFrom(shapes)
