"""Moved to `tfgail.networks.backbones.text`."""

from tfgail.networks.backbones.text import TextEmbedding

__all__ = ["TextEmbedding"]
