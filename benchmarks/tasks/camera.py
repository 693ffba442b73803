"""CartPole as 84 x 84 x 3 images, drawn so cheaply that the learner sets the pace."""

import gymnasium
import numpy as np

SHAPE = (84, 84, 3)
ENV_ID = "CameraCartPole-v0"


class CameraCartPole(gymnasium.ObservationWrapper):
    """Shows each of the state's four numbers as the position of a square."""

    def __init__(self, channels_first: bool = False) -> None:
        super().__init__(gymnasium.make("CartPole-v1").unwrapped)
        self._axes = (2, 0, 1) if channels_first else (0, 1, 2)
        shape = tuple(SHAPE[axis] for axis in self._axes)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        image = np.zeros(SHAPE, np.uint8)
        for row, x in enumerate((38 * (1 + np.tanh(observation * (1, 1, 5, 1)))).astype(int)):
            image[20 * row + 8 : 20 * row + 16, x : x + 8] = 255
        return image.transpose(self._axes)


gymnasium.register(ENV_ID, lambda **options: CameraCartPole(**options), max_episode_steps=500)
