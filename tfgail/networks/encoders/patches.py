"""Moved to `tfgail.networks.encoders.convolutional`."""

from tfgail.networks.encoders.convolutional import PatchEncoder

__all__ = ["PatchEncoder"]
