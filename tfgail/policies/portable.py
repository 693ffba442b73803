"""TFLite and ONNX forms of an exported policy, checked against it."""

import contextlib
import io
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.policies.served import ServedPolicy
from tfgail.runtime import files
from tfgail.runtime.muting import muted_stderr

Arrays = dict[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]
_ONNX_OPSET = 17
_STEPS, _BATCHES = 8, (1, 24)
_TOLERANCE = 1e-3
# Rounding can tip the balance between two choices or bins that are almost equally good.
_MOST_DIFFERENT = 0.02


def convert(source: Path, kind: str, output: Path) -> float:
    """Writes the model and its description, and returns the share of actions that agree."""
    policy = ServedPolicy(source)
    serve = policy.signatures["serving_default"]
    inputs = serve.structured_input_signature[1]
    if texts := [name for name, spec in inputs.items() if spec.dtype == tf.string]:
        raise UserError(
            f"The policy reads text ({texts[0]}), and {kind} has no operations to split it into "
            "words. Train with tfgail.train.text_encoder, or deploy the SavedModel."
        )
    make, open_runner = KINDS[kind]
    try:
        with muted_stderr(), contextlib.redirect_stdout(io.StringIO()):
            model = make(policy)
            share = _agreement(policy, open_runner(model))
    except UserError:
        raise
    # The converters raise many kinds of exception, with the operation's name in the text.
    except Exception as error:
        cause = " ".join(str(error).split())[-400:]
        raise UserError(f"The policy cannot be converted to {kind}: {cause}") from error
    if share < 1 - _MOST_DIFFERENT:
        raise UserError(
            f"The {kind} model gives the SavedModel's actions only {share:.0%} of the time, so it "
            "was not written."
        )
    card = policy.card | {"format": kind}
    with files.replacing_file(output) as draft:
        draft.write_bytes(model)
    files.write_json(output.with_name(f"{output.name}.json"), card)
    return share


def _to_tflite(policy: ServedPolicy) -> bytes:
    keys = [key for key in ("serving_default", "initial_state") if key in policy.signatures]
    return tf.lite.TFLiteConverter.from_saved_model(str(policy.path), keys).convert()


def _tflite_runner(model: bytes) -> Runner:
    run = tf.lite.Interpreter(model_content=model).get_signature_runner("serving_default")
    return lambda inputs: run(**inputs)


def _to_onnx(policy: ServedPolicy) -> bytes:
    tf2onnx = need("tf2onnx", "onnx", "Writing ONNX")
    tf2onnx.logging.getLogger("tf2onnx").setLevel("CRITICAL")
    serve = policy.signatures["serving_default"]
    specs = serve.structured_input_signature[1]

    def function(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        # ONNX has one set of names for inputs and outputs, so the next state needs its own.
        outputs = serve(**dict(zip(specs, inputs, strict=True)))
        return {f"next_{name}" if name in specs else name: x for name, x in outputs.items()}

    traced = tf.function(function, autograph=False)
    model, _ = tf2onnx.convert.from_function(traced, list(specs.values()), opset=_ONNX_OPSET)
    return model.SerializeToString()


def _onnx_runner(model: bytes) -> Runner:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = need("onnxruntime", "onnx", "Checking an ONNX model")
    session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
    taken = {each.name for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    names = [n.removeprefix("next_") if n.startswith("next_state_") else n for n in names]

    def run(inputs: Arrays) -> Arrays:
        given = {name: value for name, value in inputs.items() if name in taken}
        return dict(zip(names, session.run(None, given), strict=True))

    return run


KINDS: dict[str, tuple[Callable[[ServedPolicy], bytes], Callable[[bytes], Runner]]] = {
    "tflite": (_to_tflite, _tflite_runner),
    "onnx": (_to_onnx, _onnx_runner),
}


def saved_runner(policy: ServedPolicy) -> Runner:
    serve = policy.signatures["serving_default"]
    return lambda inputs: {name: x.numpy() for name, x in serve(**inputs).items()}


def made_up_inputs(policy: ServedPolicy, batch: int, random: np.random.Generator) -> Arrays:
    """Numbers of many sizes. Some rows start an episode, and the memory is empty."""
    inputs = {}
    values: np.ndarray
    for name, spec in policy.signatures["serving_default"].structured_input_signature[1].items():
        shape = (batch, *spec.shape[1:])
        if name == "is_first":
            values = random.random(shape) < 0.2
        elif spec.dtype.is_floating:
            values = random.normal(size=shape) * 10 ** random.uniform(-2, 1)
        else:
            values = random.integers(256 if spec.dtype == tf.uint8 else 4, size=shape)
        inputs[name] = values.astype(spec.dtype.as_numpy_dtype)
    if "initial_state" in policy.signatures:
        state = policy.signatures["initial_state"](batch_size=tf.constant(batch))
        inputs |= {name: value.numpy() for name, value in state.items()}
    return inputs


def _agreement(policy: ServedPolicy, converted: Runner) -> float:
    """Each model carries its own memory from step to step."""
    random, same = np.random.default_rng(0), []
    for batch in _BATCHES:
        states: list[Arrays] = [{}, {}]
        for _ in range(_STEPS):
            inputs = made_up_inputs(policy, batch, random)
            runners = (saved_runner(policy), converted)
            wanted, found = (run(inputs | s) for run, s in zip(runners, states, strict=True))
            states = [{k: x for k, x in each.items() if k in inputs} for each in (wanted, found)]
            for name in wanted.keys() - inputs.keys():
                same += (
                    np.isclose(found[name], wanted[name], _TOLERANCE, _TOLERANCE).ravel().tolist()
                )
    return float(np.mean(same))
