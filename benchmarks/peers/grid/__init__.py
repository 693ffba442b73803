"""Scores of the untouched presets on public demonstrations, beside `imitation`'s."""
