"""Pages that show a run or a set of demonstrations. Nothing here needs TensorFlow."""
