"""Runs the untouched bc.gin on public files of every format, against predicting a constant.

    python -m benchmarks.quality.formats

The constant is the mean or commonest action of the training episodes. Both errors are on the same
held-out steps.
"""

from typing import Any, NamedTuple

from benchmarks import harness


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


ROWS = {specimen.path: specimen for specimen in SPECIMENS}


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    given = {"demos": options.data / trial.row, "columns": ROWS[trial.row].columns}
    summary = harness.train(trial, options, "bc.gin", **given).summary
    return {name: summary.get(name) for name in ("held_out_error", "trivial_error")}


if __name__ == "__main__":
    options = harness.parser(__doc__, ROWS, seeds=[0]).parse_args()
    record = harness.complete(measure, harness.trials(options), options)
    errors = "held_out_error", "trivial_error"
    lines = (
        [f"`{row}`", f"{ROWS[row].episodes:,}"]
        + [harness.by_seed(record.of(row), name, ".3g") for name in errors]
        for row in options.rows
    )
    print(harness.table(["File", "Episodes", "Held-out error", "A constant's"], lines))
