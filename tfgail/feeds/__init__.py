"""Experience, delivered through Reverb."""
