"""The tasks and scripted experts that the stored runs name. They must never change."""

import gymnasium
import numpy as np
from gymnasium import spaces

# If it is not None, the environments raise KeyboardInterrupt after this many further steps.
steps_until_interrupt = None


class Reach(gymnasium.Env):
    """A point moves to the origin. The action's bounds are not symmetric."""

    observation_space = spaces.Box(-10, 10, (3,), np.float32)
    action_space = spaces.Box(np.float32([-1, 0]), np.float32([1, 4]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-2, 2, 2)
        return self.observe(), {}

    def step(self, action):
        global steps_until_interrupt
        if steps_until_interrupt == 0:
            steps_until_interrupt = None
            raise KeyboardInterrupt
        if steps_until_interrupt:
            steps_until_interrupt -= 1
        self.position += 0.3 * self.velocity(action)
        distance = float(np.linalg.norm(self.position))
        return self.observe(), -distance, distance < 0.3, False, {}

    def observe(self):
        return np.float32([*self.position, 3 + 0.5 * np.linalg.norm(self.position)])

    def velocity(self, action):
        return (np.asarray(action) - [0, 2]) / [1, 2]


def reach(observation):
    return np.float32(np.clip(-0.6 * observation[:2], -1, 1) * [1, 2] + [0, 2])


class Grid(Reach):
    """The same with four discrete moves."""

    action_space = spaces.Discrete(4)

    def velocity(self, action):
        return np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[action]


def grid(observation):
    axis = int(np.argmax(np.abs(observation[:2])))
    return 2 * axis + int(observation[axis] > 0)


class Nested(Reach):
    """The same with a dict observation and a MultiDiscrete action."""

    observation_space = spaces.Dict(
        position=spaces.Box(-10, 10, (2,), np.float64),
        ring=spaces.Discrete(3, start=5),
        quadrant=spaces.MultiDiscrete([2, 2]),
    )
    action_space = spaces.MultiDiscrete([3, 3])

    def observe(self):
        return {
            "position": self.position.copy(),
            "ring": np.int64(5 + min(np.linalg.norm(self.position), 2)),
            "quadrant": (self.position > 0).astype(np.int64),
        }

    def velocity(self, action):
        return np.asarray(action) - 1


def nested(observation):
    position = observation["position"]
    return (1 - np.sign(position) * (np.abs(position) > 0.2)).astype(np.int64)


class Signs(Reach):
    """The same seen through a small image and an instruction, with a dict action."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (16, 16, 3), np.uint8),
        mission=spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz "),
    )
    action_space = spaces.Dict(side=spaces.Discrete(2), lift=spaces.Box(-1, 1, (1,), np.float32))

    def observe(self):
        image = np.full((16, 16, 3), 20, np.uint8)
        column, row = np.clip(3 * self.position + 7, 0, 13).astype(int)
        image[row : row + 3, :, 0] = image[:, column : column + 3, 1] = 250
        return {"image": image, "mission": "go left" if self.position[0] > 0 else "turn right now"}

    def velocity(self, action):
        return np.array([2 * action["side"] - 1, action["lift"][0]])


def signs(observation):
    row = np.argmax(observation["image"][:, 0, 0])
    side = np.int64("right" in observation["mission"])
    return {"side": side, "lift": np.float32([(6.5 - row) / 7])}


class Picture(Signs):
    """The same observations, with a flat action."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def velocity(self, action):
        return np.asarray(action)


def picture(observation):
    action = signs(observation)
    return np.float32([action["side"] - 0.5, *action["lift"]])


class Legal(Grid):
    """The same with a mask, which forbids each move that leads further out than 1."""

    observation_space = spaces.Dict(state=Reach.observation_space, legal=spaces.MultiBinary(4))

    def observe(self):
        x, y = self.position
        return {"state": super().observe(), "legal": np.int8([x < 1, x > -1, y < 1, y > -1])}


def legal(observation):
    return grid(observation["state"])


for _task in (Reach, Grid, Nested, Signs, Picture, Legal):
    if f"Pinned{_task.__name__}-v0" not in gymnasium.registry:
        gymnasium.register(f"Pinned{_task.__name__}-v0", _task, max_episode_steps=12)
