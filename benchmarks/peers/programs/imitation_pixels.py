"""Times `imitation`'s GAIL on the workload of images, with networks of the same sizes.

Usage: imitation_pixels.py DEMOS.npz ROUNDS THREADS. The last line printed is JSON.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from imitation.rewards.reward_nets import RewardNet
from imitation.util.networks import build_mlp
from imitation.util.util import make_vec_env
from imitation_speed import time_gail
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

sys.path.append(str(Path(__file__).parents[2] / "tasks"))
ENV_ID = importlib.import_module("camera").ENV_ID


class Encoder(BaseFeaturesExtractor):
    """The layers of tfgail's `PatchEncoder`, in the memory order that is fastest on a CPU."""

    def __init__(self, observation_space: Any) -> None:
        super().__init__(observation_space, 64)
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, 4), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(6 * 6 * 32, 64), nn.Tanh()),
        )

    def forward(self, images: Any) -> Any:
        return self.layers(images.contiguous(memory_format=torch.channels_last))


class Discriminator(RewardNet):
    def __init__(self, observation_space: Any, action_space: Any) -> None:
        super().__init__(observation_space, action_space)
        self.encoder = Encoder(observation_space)
        self.head = build_mlp(64 + action_space.n, (64, 64), squeeze_output=True)

    def forward(self, state: Any, action: Any, next_state: Any, done: Any) -> Any:
        return self.head(torch.cat([self.encoder(state), action], 1))


def main(demos: str, rounds: int, threads: int) -> None:
    torch.set_num_threads(threads)
    data = dict(np.load(demos))
    for name in ("observations", "next_observations"):
        data[name] = data[name].transpose(0, 3, 1, 2)
    random, options = np.random.default_rng(0), {"channels_first": True}
    envs = make_vec_env(ENV_ID, rng=random, n_envs=16, env_make_kwargs=options)
    policy = {"features_extractor_class": Encoder, "share_features_extractor": False}
    generator = PPO(
        "CnnPolicy",
        envs,
        n_steps=64,
        batch_size=128,
        n_epochs=3,
        policy_kwargs=policy,
        device="cpu",
    )
    discriminator = Discriminator(envs.observation_space, envs.action_space)
    print(json.dumps(time_gail(envs, generator, discriminator, data, 64, rounds)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
