"""The stage between reading and training. Its entry point is `stage.clean`."""
