"""Training over several processes, devices or machines."""
