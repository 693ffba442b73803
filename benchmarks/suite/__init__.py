"""One untouched preset on many people's tasks, beside two trivial policies."""
