"""Amounts of time and of bytes, as a message states them."""


def duration_text(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} hours"
    if seconds >= 100:
        return f"{seconds / 60:.0f} minutes"
    count = max(round(seconds), 1)
    return f"{count} second{'s' * (count > 1)}"


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
