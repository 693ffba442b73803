import gymnasium
import numpy as np
import pytest
from minigrid.wrappers import RGBImgPartialObsWrapper

import tfgail
from tfgail.data.recording import one_episode
from tfgail.envs.babyai import Bot
from tfgail.envs.make import make


@pytest.mark.parametrize("level", ["BabyAI-PutNextLocal-v0", "BabyAI-OpenDoor-v0"])
def test_the_pixels_are_minigrids_own_and_the_bot_wins(level):
    reference = RGBImgPartialObsWrapper(gymnasium.make(level), tile_size=8)
    ours, theirs = (one_episode(env, Bot, 1) for env in (make(level), reference))
    assert ours.rewards[-1] > 0 and set(ours.observations) == {"image", "mission"}
    for key, values in ours.observations.items():
        np.testing.assert_array_equal(values, theirs.observations[key])


def test_a_batch_gives_text_or_its_embedding():
    step = tfgail.load_environment("BabyAI-GoToLocal-v0", num_envs=2, seed=0).reset()
    assert step.observation["image"].shape == (2, 56, 56, 3)
    assert all(mission.startswith("go to") for mission in step.observation["mission"])
    env = tfgail.load_environment(
        "BabyAI-GoToLocal-v0", seed=0, text_encoder=lambda text: np.float32([len(text)])
    )
    assert env.reset().observation["mission_embedding"] == len(step.observation["mission"][0])
