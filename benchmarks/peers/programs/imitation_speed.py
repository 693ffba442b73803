"""Times `imitation`'s GAIL on the reference workload, for ../throughput.py.

Usage: imitation_speed.py ENV DEMOS.npz ROUNDS THREADS. The last line printed is JSON.
"""

import json
import sys
import tempfile
import time
from typing import Any

STARTED = time.perf_counter()


def main(env_id: str, demos: str, rounds: int, threads: int) -> None:
    import numpy as np
    import torch
    from imitation.rewards.reward_nets import BasicRewardNet
    from imitation.util.networks import RunningNorm
    from imitation.util.util import make_vec_env
    from stable_baselines3 import PPO

    torch.set_num_threads(threads)
    envs = make_vec_env(env_id, rng=np.random.default_rng(0), n_envs=16)
    generator = PPO("MlpPolicy", envs, n_steps=256, batch_size=64, n_epochs=5, device="cpu")
    discriminator = BasicRewardNet(
        envs.observation_space,
        envs.action_space,
        hid_sizes=(64, 64),
        normalize_input_layer=RunningNorm,
    )
    print(json.dumps(time_gail(envs, generator, discriminator, np.load(demos), 1024, rounds)))


def time_gail(
    envs: Any, generator: Any, discriminator: Any, data: Any, batch_size: int, rounds: int
) -> dict[str, float]:
    """Returns the steps a second after the first round, and the seconds until that round ends."""
    import numpy as np
    from imitation.algorithms.adversarial.gail import GAIL
    from imitation.data.types import Transitions
    from imitation.util import logger

    expert = Transitions(
        obs=data["observations"],
        acts=data["actions"],
        infos=np.array([{}] * len(data["actions"])),
        next_obs=data["next_observations"],
        dones=data["terminals"],
    )
    round_steps = envs.num_envs * generator.n_steps
    with tempfile.TemporaryDirectory() as logs:
        trainer = GAIL(
            demonstrations=expert,
            demo_batch_size=batch_size,
            n_disc_updates_per_round=8,
            venv=envs,
            gen_algo=generator,
            reward_net=discriminator,
            allow_variable_horizon=True,
            log_dir=logs,
            custom_logger=logger.configure(logs, format_strs=[]),
        )
        marks: list[float] = []
        trainer.train(round_steps * (rounds + 1), lambda _: marks.append(time.perf_counter()))
    return {"rate": round_steps * rounds / (marks[-1] - marks[0]), "start_up": marks[0] - STARTED}


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
