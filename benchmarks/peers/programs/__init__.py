"""Programs that run in a peer's environment, and so cannot import tfgail or the harness."""
