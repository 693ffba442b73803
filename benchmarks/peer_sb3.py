"""Times Stable-Baselines3's updates. off_policy.py runs this in the peer's venv.

Usage: peer_sb3.py dqn|sac ENV BATCH_SIZE THREADS. The last line printed is JSON.
"""

import json
import sys
import time

UPDATES = 400


def main(name: str, env_id: str, batch_size: int, threads: int) -> None:
    import stable_baselines3
    import torch

    torch.set_num_threads(threads)
    algorithm = getattr(stable_baselines3, name.upper())
    model = algorithm(
        "MlpPolicy",
        env_id,
        policy_kwargs={"net_arch": [64, 64]},
        learning_starts=2000,
        device="cpu",
    )
    model.learn(2000)
    model.train(20, batch_size)
    start = time.perf_counter()
    model.train(UPDATES, batch_size)
    rate = UPDATES / (time.perf_counter() - start)
    print(json.dumps({"rate": rate, "version": stable_baselines3.__version__}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
