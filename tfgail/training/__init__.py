"""The training loop, its hooks and the run folder."""
