"""Will a policy do the task? Judges rollouts without a reward, and chooses how the policy acts."""
