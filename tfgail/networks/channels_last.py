"""Moved to `tfgail.core.features`."""

from tfgail.core.features import has_large_images

__all__ = ["has_large_images"]
