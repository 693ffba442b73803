"""The backbones that turn an image or an instruction into a vector."""

from tfgail.networks.backbones.base import FlatBackbone
from tfgail.networks.backbones.convolutional import ConvolutionalBackbone
from tfgail.networks.backbones.keypoints import KeypointBackbone
from tfgail.networks.backbones.patches import PatchBackbone
from tfgail.networks.backbones.tokens import TokenBackbone
from tfgail.networks.parts import Registry

IMAGE_BACKBONES: Registry = {
    "flat": FlatBackbone,
    "convolutional": ConvolutionalBackbone,
    "patches": PatchBackbone,
    "keypoints": KeypointBackbone,
    "tokens": TokenBackbone,
}
