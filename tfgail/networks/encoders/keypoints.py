"""Moved to `tfgail.networks.backbones.keypoints`."""

from tfgail.networks.backbones.keypoints import spatial_softmax

__all__ = ["spatial_softmax"]
