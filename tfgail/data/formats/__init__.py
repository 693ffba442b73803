"""One reader to a file. Each gives a list of episodes."""
