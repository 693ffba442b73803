"""Reverb, which has a build for Linux on x86-64 only. Elsewhere `reverb` is None."""

from tfgail.core.errors import UserError

try:
    import reverb
except ImportError:
    reverb = None


def need_reverb(purpose: str, instead: str) -> None:
    """Refuses `purpose` where Reverb is missing, and says what to do `instead`."""
    if reverb is None:
        raise UserError(
            f"{purpose} needs Reverb (dm-reverb), which cannot be imported here and has a build "
            f"only for Linux on x86-64, so {instead}."
        )
