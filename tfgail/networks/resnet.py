"""Pretrained ResNets (He et al. 2016), read from Hugging Face's safetensors files."""

import itertools
import json
import re
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.networks.pretrained import model_files
from tfgail.storage.names import Module

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The fourth stage holds most of the weights, and halves the resolution that control needs.
_STAGES = 3
# Variables hold the weights divided by this, so Adam tunes them this much more slowly.
_TUNING_RATE = 0.03
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
_UNNEEDED = re.compile(r"^(layer4|fc|classifier)\.|num_batches_tracked$")
# Transformers' settings that change the network and not its weights, with a plain ResNet's values.
_PLAIN_SETTINGS = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
_PLAIN_ARCHITECTURES = re.compile(r"(\w+_)?(resnet\d+(_2)?|resnext\d+_\d+x\d+d)")
_EXAMPLE = "such as 'timm/resnet18.a1_in1k' or 'microsoft/resnet-18'"


class ResNet(Module):
    """Maps images in [0, 1] to the third stage's feature map, whose stride is 16.

    Batch normalisation keeps its pretrained statistics.

    Args:
        name: A Hugging Face model, or a folder with `model.safetensors`, in the layout of timm,
            torchvision or Transformers. A model's name may end in `@revision`.
        trainable: Whether the weights are tuned.

    Attributes:
        channels: The number of channels of the feature map.
    """

    stride = 16

    def __init__(self, name: str, *, trainable: bool) -> None:
        super().__init__()
        stored, description = _download(name)
        weights = {_torchvision_name(key): value for key, value in stored.items()}
        try:
            self._stem = _Convolution(weights, "conv1", "bn1", 2, trainable)
            self._blocks = [
                _Block(weights, f"layer{stage}.{index}", 1 + (stage > 1 and not index), trainable)
                for stage in range(1, _STAGES + 1)
                for index in range(_count(weights, f"layer{stage}.{{}}.conv1.weight"))
            ]
            self.channels = self._blocks[-1].channels
            self(tf.zeros([1, 32, 32, 3]))
        except (KeyError, IndexError, tf.errors.InvalidArgumentError) as error:
            raise UserError(f"{name!r} is not a plain ResNet. Name one {_EXAMPLE}.") from error
        # Each layer has taken its weights out.
        unused = sorted(key for key in weights if not _UNNEEDED.search(key))
        sign = f"it also has the weight {unused[0]!r}" if unused else _variant(description)
        if sign:
            raise UserError(f"{name!r} is not a plain ResNet, since {sign}. Name one {_EXAMPLE}.")

    def stored_parts(self) -> dict[str, Any]:
        return {"stem": self._stem, "blocks": self._blocks}

    def check_channels(self, channels: int) -> None:
        if channels not in (1, 3):
            raise UserError(
                f"A pretrained ResNet takes images with 1 or 3 channels, not {channels}. For "
                "stacked frames, set image_encoder = 'small'."
            )

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        """Takes RGB or grey images."""
        x = tf.nn.relu(self._stem((pixels - _IMAGENET_MEAN) / _IMAGENET_STD))
        x = tf.nn.max_pool2d(_padded(x, 1), 3, 2, "VALID")
        for block in self._blocks:
            x = block(x)
        return x


class _Convolution(Module):
    """A convolution and its batch normalisation, padded on every side as in PyTorch."""

    def __init__(
        self, weights: dict[str, np.ndarray], name: str, norm: str, stride: int, trainable: bool
    ) -> None:
        super().__init__()
        scale, shift, mean, variance = (weights.pop(f"{norm}.{part}") for part in _NORM_PARTS)
        gain = scale / np.sqrt(variance + 1e-5)
        bias = shift - gain * mean
        kernel = weights.pop(f"{name}.weight").transpose(2, 3, 1, 0)
        self._kernel = tf.Variable(kernel / _TUNING_RATE, trainable=trainable, name="kernel")
        self._bias = tf.Variable(bias / _TUNING_RATE, trainable=trainable, name="bias")
        self._gain = tf.Variable(gain * _TUNING_RATE, trainable=False, name="gain")
        self._stride, self.channels = stride, len(bias)

    def stored_parts(self) -> dict[str, Any]:
        return {"kernel": self._kernel, "bias": self._bias, "gain": self._gain}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x, stride = _padded(x, self._kernel.shape[0] // 2), self._stride
        if self._kernel.shape[0] == 1:
            # oneDNN's gradient of a strided 1 x 1 convolution crashes on some processors.
            x, stride = x[:, ::stride, ::stride], 1
        x = tf.nn.conv2d(x, self._kernel * self._gain, stride, "VALID")
        return tf.nn.bias_add(x, self._bias * _TUNING_RATE)


class _Block(Module):
    """A basic block of two convolutions, or a bottleneck of three."""

    def __init__(
        self, weights: dict[str, np.ndarray], name: str, stride: int, trainable: bool
    ) -> None:
        super().__init__()
        strides = (1, stride, 1) if f"{name}.conv3.weight" in weights else (stride, 1)
        self._layers = [
            _Convolution(weights, f"{name}.conv{index}", f"{name}.bn{index}", each, trainable)
            for index, each in enumerate(strides, 1)
        ]
        self._shortcut, shortcut = None, f"{name}.downsample"
        if f"{shortcut}.0.weight" in weights:
            names = f"{shortcut}.0", f"{shortcut}.1"
            self._shortcut = _Convolution(weights, *names, stride, trainable)
        self.channels = self._layers[-1].channels

    def stored_parts(self) -> dict[str, Any]:
        return {"layers": self._layers, "shortcut": self._shortcut}

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        y = self._layers[0](x)
        for layer in self._layers[1:]:
            y = layer(tf.nn.relu(y))
        return tf.nn.relu(y + (x if self._shortcut is None else self._shortcut(x)))


def _padded(x: tf.Tensor, size: int) -> tf.Tensor:
    return tf.pad(x, [[0, 0], [size, size], [size, size], [0, 0]]) if size else x


def _count(weights: dict[str, np.ndarray], pattern: str) -> int:
    return next(index for index in itertools.count() if pattern.format(index) not in weights)


def _variant(description: dict[str, Any]) -> str | None:
    """Returns what config.json says of a network that has a plain ResNet's weights, but differs."""
    architecture = description.get("architecture", "resnet18")
    if not _PLAIN_ARCHITECTURES.fullmatch(architecture):
        return f"its architecture is {architecture!r}"
    found = description | description.get("pretrained_cfg", {})
    plain = _PLAIN_SETTINGS | {"mean": list(_IMAGENET_MEAN), "std": list(_IMAGENET_STD)}
    differing = (key for key, value in plain.items() if found.get(key, value) != value)
    return next((f"its {key} is {found[key]!r}" for key in differing), None)


def _download(name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the model's weights, and its config.json if it has one."""
    hub, safetensors = (
        need(module, "vision", "A pretrained image encoder")
        for module in ("huggingface_hub", "safetensors.numpy")
    )
    file = "model.safetensors"
    try:
        folder = model_files(hub, name, [file], "config.json")
        weights = safetensors.load_file(folder / file)
        described = folder / "config.json"
        description = dict(json.loads(described.read_bytes())) if described.exists() else {}
        return {key: x.astype(np.float32) for key, x in weights.items()}, description
    except UserError:
        raise
    # Both libraries have exceptions of their own.
    except Exception as error:
        raise UserError(
            f"Cannot load the image encoder {name!r} ({type(error).__name__}). Name a folder with "
            f"{file} or a Hugging Face model, {_EXAMPLE}."
        ) from error


def _torchvision_name(name: str) -> str:
    """Translates the name that Transformers gives a weight, and leaves any other as it is."""
    found = re.search(
        r"(?:embedder\.embedder|stages\.(\d+)\.layers\.(\d+)\.(?:layer\.(\d)|shortcut))"
        r"\.(convolution|normalization)\.(\w+)",
        name,
    )
    if not found:
        return name
    stage, block, layer, kind, part = found.groups()
    is_norm = kind == "normalization"
    module = f"{'bn' if is_norm else 'conv'}{int(layer or 0) + 1}"
    if stage is None:
        return f"{module}.{part}"
    module = module if layer else f"downsample.{int(is_norm)}"
    return f"layer{int(stage) + 1}.{block}.{module}.{part}"
