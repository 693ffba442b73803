"""Moved to `tfgail.core.features`."""

from tfgail.core.features import has_large_images

__all__ = ["ChannelsLast", "has_large_images"]


def ChannelsLast(spec: object) -> None:
    """The preprocessor reads every layout itself, so there is no `observation_fn`."""
