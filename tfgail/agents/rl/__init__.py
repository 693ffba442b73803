"""The reinforcement learners, which also serve as generators."""
