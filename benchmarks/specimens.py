"""Runs the untouched bc.gin on public files of every format, against predicting a constant.

    python -m benchmarks.specimens --data FOLDER

The constant is the mean or commonest action of the training episodes. Both errors are on the same
held-out steps.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Specimen(NamedTuple):
    path: str
    episodes: int
    steps: int
    return_mean: float | None
    columns: dict[str, Any] | None = None


SPECIMENS = (
    Specimen("cs285/expert_data_Hopper-v4.pkl", 2, 2000, 3717.5),
    Specimen("cs285/expert_data_HalfCheetah-v4.pkl", 2, 2000, 4034.8),
    Specimen("cs285/expert_data_Walker2d-v4.pkl", 2, 2000, 5383.3),
    Specimen("ilpyt/CartPole-v0/demos.pkl", 101, 20200, 200.0),
    Specimen("ilpyt/MountainCar-v0/demos.pkl", 101, 9976, -98.77),
    Specimen("ilpyt/MountainCarContinuous-v0/demos.pkl", 101, 6705, 93.36),
    Specimen("ilpyt/LunarLander-v2", 101, 22737, 267.79),
    Specimen("imitation/cartpole.npz", 57, 26964, 473.05),
    Specimen("imitation/pendulum.npz", 56, 11200, -189.40),
    Specimen("imitation/old_format_rollout.pkl", 1, 458, 458),
    Specimen("stable_baselines/expert_cartpole.npz", 100, 49527, 495.27),
    Specimen("minari/D4RL/door/human-v2", 25, 6729, 802.81),
    Specimen("dapg/door-v0_demos.pickle", 25, 6729, 794.10),
    Specimen("d3rlpy/cartpole_v1.1.0.h5", 1582, 99866, 63.13),
    Specimen("tfrecord/door-human-v0_0.tfrecord", 11, 1689, None),
    Specimen("tfrecord/antmaze-medium-play-v0_0.tfrecord", 1, 7, 0),
    Specimen("rlds/bridge_dataset/1.0.0", 25, 250, 0),
    Specimen("lerobot_v2", 100, 35965, None),
    Specimen("robosuite/demo.hdf5", 1, 174, None),
    Specimen(
        "lets_do_irl/expert_demo.npy",
        20,
        2000,
        -100,
        {"observations": "0:2", "actions": 2, "rewards": 3},
    ),
    Specimen("text_tables", 1, 3997, None),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail import config
    from tfgail.core.demonstrations import column

    print("| File | Episodes | Held-out error | A constant's |\n|---|---|---|---|")
    for specimen in SPECIMENS:
        with tempfile.TemporaryDirectory() as folder:
            flags = {"demos": str(data / specimen.path), "columns": specimen.columns}
            run = config.prepare_run(["bc.gin"], [], {"root_dir": folder, **flags})
            error = config.execute(run)["held_out_error"]
        assert run.components.training_data and run.components.held_out
        seen, held = (
            column(x, "actions", 0) for x in (run.components.training_data, run.components.held_out)
        )
        if seen.dtype.kind == "i":
            constant = np.mean(held != np.bincount(seen).argmax())
        else:
            constant = np.mean((held - seen.mean(0)) ** 2)
        print(
            f"| `{specimen.path}` | {specimen.episodes:,} | {error:.3g} | {constant:.3g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
