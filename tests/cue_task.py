"""A task that any learner masters in seconds: each step shows a cue, and one action suits it."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfgail import Demonstrations
from tfgail.data.recording import one_episode

CHOICE, AMOUNT = spaces.Discrete(3), spaces.Box(-1, 1, (1,), np.float32)
ACTION_SPACES = {
    "discrete": CHOICE,
    "continuous": AMOUNT,
    "mixed": spaces.Dict(amount=AMOUNT, choice=CHOICE),
    "pair": spaces.Tuple([AMOUNT, AMOUNT]),
    "named": spaces.Dict(choice=CHOICE),
}


class Cue(gymnasium.Env):
    """The expert earns 1 a step, and chance about 0.5 at most. An illegal action raises."""

    def __init__(self, actions="discrete", masked=False):
        self.action_space, self._masked = ACTION_SPACES[actions], masked
        self.observation_space = spaces.Box(-1, 1, (3,), np.float32)
        if masked:
            mask = spaces.MultiBinary(3)
            self.observation_space = spaces.Dict(cue=self.observation_space, legal=mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue = np.float32(self.np_random.permutation([0.8, 0, -0.8]))
        self._legal = np.int8(self.np_random.permutation([1, 1, not self._masked]))
        return {"cue": self._cue, "legal": self._legal} if self._masked else self._cue, {}

    def best(self, space=None):
        """Returns the legal choice with the greatest cue, and the first cue as the amount."""
        space = self.action_space if space is None else space
        if isinstance(space, spaces.Dict):
            return {key: self.best(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self.best, space))
        return np.where(self._legal, self._cue, -9).argmax() if space is CHOICE else self._cue[:1]

    def step(self, action):
        scores = []
        for taken, best in zip(_parts(action), _parts(self.best()), strict=True):
            is_choice = np.ndim(best) == 0
            assert not is_choice or self._legal[taken], "illegal action"
            scores.append(taken == best if is_choice else 1 - np.abs(taken - best).item())
        return self.reset()[0], float(np.mean(scores)), False, False, {}


def _parts(action):
    if isinstance(action, dict):
        return [action[key] for key in sorted(action)]
    return list(action) if isinstance(action, tuple) else [action]


def env_id(actions, masked=False):
    name = f"Cue-{actions}{'-masked' * masked}-v0"
    if name not in gymnasium.registry:
        settings = {"actions": actions, "masked": masked}
        gymnasium.register(name, Cue, max_episode_steps=10, kwargs=settings)
    return name


def demonstrations(actions, masked=False, episodes=20):
    with gymnasium.make(env_id(actions, masked)) as env:

        def expert(env):
            return lambda _: env.unwrapped.best()

        return Demonstrations(one_episode(env, expert, seed) for seed in range(episodes))
