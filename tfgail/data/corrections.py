"""Records what an expert does when it takes over from a policy (HG-DAgger, Kelly et al. 2019)."""

from typing import Any

import gymnasium

from tfgail.core.episode import Episode
from tfgail.data.recording import Demonstrator, copied, stacked


def corrections(
    env: gymnasium.Env, policy: Demonstrator, expert: Demonstrator, seed: int, max_steps: float
) -> list[Episode]:
    """Plays one episode, and returns each of the expert's interventions as an episode of its own.

    The interventions have no rewards, since a part of an episode has no return to compare.

    Args:
        env: The environment to play.
        policy: Acts whenever the expert does not. It starts afresh after each correction, so that
            it does not go on with a plan that it made before.
        expert: Is asked at every step, and returns None to leave the step to the policy.
        seed: Seeds the environment's reset.
        max_steps: Ends an episode that the environment has not ended.
    """
    observation = copied(env.reset(seed=seed)[0])
    correct, act = expert(env), policy(env)
    episodes: list[Episode] = []
    observations: list[Any] = []
    actions: list[Any] = []

    def end_correction(**end: Any) -> None:
        episodes.append(Episode(stacked([*observations, observation]), stacked(actions), **end))
        observations.clear()
        actions.clear()

    steps, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        if (action := correct(observation)) is not None:
            observations.append(observation)
            actions.append(action)
        else:
            if actions:
                end_correction(truncated=True)
                act = policy(env)
            action = act(observation)
        observation, _, terminated, truncated, _ = env.step(action)
        observation, steps = copied(observation), steps + 1
        truncated = truncated or steps >= max_steps
    if actions:
        end_correction(terminated=terminated, truncated=truncated)
    return episodes
