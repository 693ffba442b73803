"""Trains RT-1's size for a few steps on real robot data, exports it, and times both sizes' acting.

    python -m benchmarks.paper_size --data FOLDER

Acting encodes one frame. It is timed beside the same network reading a whole window of six, as a
policy without kept tokens would at every step.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import medians

COLUMNS = {"observations": "observation/image_0,language_instruction"}
# A batch of one window is what a CPU trains in seconds, so the rate is higher than the preset's.
BRIEF = ("tfgail.DemonstrationFeed.batch_size = 1", "tfgail.SequenceAgent.learning_rate = 3e-4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    import tensorflow as tf
    from tf_agents.trajectories.time_step import restart

    from tfgail import config
    from tfgail.core.episode import each, rows
    from tfgail.export.served import ServedPolicy

    flags = {"demos": str(options.data / "rlds/bridge_dataset"), "columns": COLUMNS, "first": 10}
    for presets in (["rt1"], ["rt1", "rt1_paper"]):
        with tempfile.TemporaryDirectory() as folder:
            brief = {"root_dir": folder, "steps": options.steps, "evaluations": 1}
            run = config.prepare_run(presets, BRIEF, flags | brief)
            losses = [entry["held_out_loss"] for entry in config.execute(run)["history"]]
            agent, held_out = run.components.agent, run.components.held_out
            assert held_out is not None
            window = each(np.asarray, rows(held_out.episodes[0].observations, slice(6)))
            step = restart(rows(window, slice(1)), 1)
            exported = ServedPolicy(folder)(step)

        network, state = agent._actor_network, agent.policy.get_initial_state(1)
        call = tf.function(network, autograph=False)
        one, six = (each(tf.constant, rows(window, index)) for index in (slice(1), None))
        act = functools.partial(call, one, tf.constant([0]), state)
        times = medians([act, functools.partial(call, six)], repeats=7)
        print(
            f"{'+'.join(presets)}: {agent.parameter_count:,} parameters; held-out loss "
            f"{losses[0]:.2f} to {losses[-1]:.2f}; the export acts {exported[0].round(3)}; "
            f"{1000 * times[0]:.1f} ms to act, {1000 * times[1]:.1f} ms for six frames "
            f"({times[1] / times[0]:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
