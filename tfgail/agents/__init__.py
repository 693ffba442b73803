"""One `TFAgent` for each algorithm."""
