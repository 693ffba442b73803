"""flow.gin against LeRobot's diffusion policy on Push-T from states, with equal training time.

    python -m benchmarks.peers.diffusion [--seeds 0 1 2] [-- PEER_OPTIONS]

Both get the same cores, and meet the same episodes. The first run installs the peer, which takes
several gigabytes.
"""

import tempfile

import numpy as np

from benchmarks import harness
from benchmarks.peers.install import PROGRAMS, install
from benchmarks.quality.people import figures_of, task
from benchmarks.speed.latency import milliseconds

_ROW = "push_t_states"


def measure(trial: harness.Trial, options: harness.Options) -> harness.Figures:
    demos, make_env = task(trial.row, options.data)
    if trial.method == "tfgail":
        run = harness.train(trial, options, "flow.gin", demos=demos)
        onnx = {"plan_ms": milliseconds(run.root_dir)[-1]}
        return figures_of(run, make_env, options.episodes) | onnx
    minutes = harness.record_of(options).of(trial.row)[trial.seed]["minutes"]
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(
            file.name,
            states=np.concatenate([e.observations[: len(e)] for e in demos.episodes]),
            actions=np.concatenate([e.actions for e in demos.episodes]),
            lengths=[len(e) for e in demos.episodes],
        )
        program = options.python, PROGRAMS / "lerobot_diffusion.py"
        given = file.name, round(60 * minutes), trial.seed, harness.FIRST_SEED, options.episodes
        return harness.last_line(*program, *given, *options.peer_options) | {"minutes": minutes}


if __name__ == "__main__":
    flags = harness.parser(__doc__, [_ROW])
    flags.add_argument("--episodes", type=int, default=300)
    flags.add_argument("peer_options", nargs="*", help="options of programs/lerobot_diffusion.py")
    options = flags.parse_args()
    options.python, methods = install("lerobot"), ("tfgail", "lerobot")
    for method in methods:
        record = harness.complete(measure, harness.trials(options, [method]), options)
    forms = {"minutes": ".1f", "score": ".3f", "success": ".0%", "plan_ms": ".1f"}
    lines = (
        [method, *(harness.by_seed(record.of(_ROW, method), *each) for each in forms.items())]
        for method in methods
    )
    print(harness.table(["Policy", "Minutes", "Score", "Success", "A plan, ms"], lines))
