"""GAIL on 84 x 84 x 3 images, against `imitation` and against the bare passes that it needs.

    python -m benchmarks.pixel_speed

The workload is gail_ppo.gin's on images, without cloning: rounds of 16 x 64 steps, 3 epochs in
minibatches of 128, and 8 discriminator updates on 64 + 64 samples. Run it on a quiet machine.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import camera_task, peers
from benchmarks.throughput import HERE, write_demonstrations
from benchmarks.timing import medians

_ROUNDS, _PEER_ROUNDS, _ROUND_STEPS, _BATCH = 20, 5, 16 * 64, 128
# Gradient steps of the actor, the critic and the discriminator, on `_BATCH` images each.
_GRADIENT_STEPS = 2 * 3 * _ROUND_STEPS // _BATCH + 8
# Every frame also gets a value and a reward. The gradient penalty is not counted as needed.
_FORWARD_BATCHES = 2 * _ROUND_STEPS // _BATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=peers.FOLDER)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", metavar="DEMOS", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure_tfgail(options.measure)))
        return
    peer = peers.install(options.peer), HERE / "peer_pixels.py"
    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        demos = write_demonstrations(camera_task.ENV_ID, Path(scratch, "demos.npz"))
        for _ in range(options.repeats):
            ours = peers.last_line(sys.executable, "-m", __spec__.name, "--measure", demos)
            rate = max(
                peers.last_line(*peer, demos, _PEER_ROUNDS, n)["rate"] for n in thread_counts
            )
            print(
                f"{ours['rate'] / rate:.1f}x imitation ({ours['rate']:,.0f} and {rate:,.0f} "
                f"steps/s). An update takes {ours['update'] / ours['bare']:.2f}x its bare passes "
                f"({ours['update']:.2f} and {ours['bare']:.2f} s). {ours['gigabytes']:.2f} GB.",
                flush=True,
            )


def measure_tfgail(demos: str) -> dict[str, float]:
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    from tfgail import config

    marks = []
    with tempfile.TemporaryDirectory() as root:
        flags = {"env": f"benchmarks.camera_task:{camera_task.ENV_ID}", "demos": demos}
        settings = {"root_dir": root, "final_episodes": 0, "steps": _ROUNDS * _ROUND_STEPS}
        bindings = ["tfgail.train.evaluations = 0", "tfgail.PPOAgent.target_kl = None"]
        run = config.prepare_run(["gail_ppo.gin", "from_scratch.gin"], bindings, flags | settings)

        def mark(_: object) -> None:
            marks.append((time.perf_counter(), run.clock.seconds["update"]))

        config.execute(run, [mark])
    seconds, update = (np.array(marks[-1]) - marks[0]) / (len(marks) - 1)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    rate = _ROUND_STEPS / seconds
    return {"rate": rate, "update": update, "bare": bare_seconds(), "gigabytes": gigabytes}


def bare_seconds() -> float:
    """Times a round's passes through the encoder alone: no heads, losses or optimisers."""
    import tensorflow as tf

    from tfgail.networks.encoders.patches import PatchEncoder
    from tfgail.networks.preprocessor import Preprocessor

    preprocessor = Preprocessor(tf.TensorSpec(camera_task.SHAPE, tf.uint8))
    encoder = PatchEncoder(preprocessor.spec)
    images = tf.cast(tf.random.uniform([_BATCH, *camera_task.SHAPE], 0, 256), tf.uint8)

    @tf.function
    def forward(images: tf.Tensor) -> tf.Tensor:
        return encoder(preprocessor(images))

    @tf.function
    def gradients(images: tf.Tensor) -> Any:
        return tf.gradients(encoder(preprocessor(images)), list(encoder.trainable_variables))

    times = medians([lambda: forward(images), lambda: gradients(images)], repeats=50)
    return _FORWARD_BATCHES * times[0] + _GRADIENT_STEPS * times[1]


if __name__ == "__main__":
    main()
