"""Replicas and workers must end with the weights that one device does."""

import functools
import json
import time

import numpy as np
import portpicker
import pytest
import tensorflow as tf

import tfgail
from benchmarks.quality import hosts
from tests import helpers
from tests.helpers import run_job
from tests.training.test_run import exported_weights
from tfgail.core.ends import LAST, MID
from tfgail.distributed.workers import Workers
from tfgail.feeds.windows import WindowSampler

NOISY = functools.partial(
    tfgail.RoboticsTransformer, width=8, layers=1, hidden=8, dropout=0.2, state_noise=0.3
)
SGD = functools.partial(tf.keras.optimizers.SGD, 0.1)
AGENTS = {
    "bc": lambda *specs: tfgail.BCAgent(*specs, optimizer=SGD(), gradient_clipping=0.1),
    "sequence": lambda *specs: tfgail.SequenceAgent(*specs, NOISY, SGD(), time_sequence_length=3),
}


def two_workers():
    cluster = {"worker": [f"localhost:{portpicker.pick_unused_port()}" for _ in range(2)]}
    return [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]


def assert_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4, rtol=1e-4)


@functools.cache
def mirrored():
    """Two in one process would use the same keys for their collective operations."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.mark.parametrize("name", AGENTS)
def test_mirrored_replicas_with_unequal_padding_and_weights(name):
    random, step_type = np.random.default_rng(0), np.full((4, 3), MID)
    step_type[:2, :2] = LAST
    seen = random.normal(size=(4, 3, *helpers.STEP_SPEC.observation.shape))
    batch = helpers.trajectory(seen, random.integers(3, size=(4, 3)), step_type=step_type)
    results = []
    for strategy in (tf.distribute.get_strategy(), mirrored()):
        tf.keras.utils.set_random_seed(0)
        with (workers := Workers(strategy)).scope():
            agent = AGENTS[name](helpers.STEP_SPEC, helpers.DISCRETE)
        train = tf.function(workers.trainer(agent), autograph=False)
        losses = [train(batch, tf.constant([1.0, 2, 3, 4])).loss for _ in range(3)]
        results.append([*losses, agent.train_step_counter, *agent.policy.variables()])
    assert results[0][2] < results[0][0]
    assert_close(*([x.numpy() for x in result] for result in results))


def test_two_workers_stop_together_resume_from_the_chief_and_match_one(tmp_path):
    demos = tmp_path / "demos.npz"
    helpers.save_npz(demos, tfgail.data.builtin.builtin_demonstrations("CartPole-v1"))
    settings = {"demos": str(demos), "evaluations": 0, "checkpoint_seconds": 0}
    run_job("bc", tmp_path / "one", steps=150, **settings)

    def start(steps):
        flags = [f"--gin_param=tfgail.train.{k} = {x!r}" for k, x in settings.items()]
        return [
            hosts.start(
                [
                    "train",
                    "--gin_file=bc",
                    *flags,
                    f"--steps={steps}",
                    f"--root_dir={tmp_path}/{index}",
                ],
                tmp_path / f"{index}.log",
                TF_CONFIG=json.dumps(worker),
            )
            for index, worker in enumerate(two_workers())
        ]

    def statuses(workers):
        for worker in workers:
            worker.join(90)
            worker.kill()
        return [worker.exitcode for worker in workers]

    assert statuses(start(50)) == statuses(start(100)) == [0, 0]
    run_job("bc", tmp_path / "0", steps=150, **settings)  # On one device
    assert_close(*(exported_weights(tmp_path / name) for name in ("one", "0")))
    assert not (tmp_path / "1").exists()

    workers = start(10**7)
    while hosts.saved_step(tmp_path / "0") == 150 and workers[0].is_alive():
        time.sleep(0.05)
    workers[1].terminate()
    assert statuses(workers) == [130, 130]
    assert json.loads((tmp_path / "0/summary.json").read_text())["train_steps"] > 150


def test_workers_read_separate_parts_of_data_on_disk():
    episodes = [tfgail.Episode(np.arange(5.0)[:, None] + 5 * i, np.zeros(5, int)) for i in range(7)]
    seen = []
    for index in range(2):
        windows = WindowSampler(tfgail.Demonstrations(episodes), 1)
        windows._resident = None
        windows._buffer_steps = 10
        windows.keep_shard(index, 2)
        buffers = windows.epoch(np.random.default_rng(0))
        seen.append(
            [x for buffer in buffers for x in buffer.gather(buffer.indices).observation[:, 0]]
        )
    assert sorted(seen[0] + seen[1]) == list(range(35)) and len(seen[1]) == 15


@pytest.mark.parametrize(
    ("arguments", "tf_config", "message"),
    [
        (["bc"], "{worker", "TF_CONFIG must be JSON"),
        (["bc"], '{"cluster": {"worker": ["a:1", "b:1"]}}', "TF_CONFIG must be JSON"),
        (["bc", "--gin_param=tfgail.train.device = 'tpu'"], "", "must be one of"),
        (["ppo", "--gin_param=tfgail.train.replicas = 2"], "", "Only BC and the sequence agent"),
        (["bc", "--gin_param=tfgail.train.wait_seconds = 1"], None, "waiting for the worker at"),
        (["bc", "--device=GPU"], "", "finds no GPU"),
    ],
)
def test_mistakes(command, monkeypatch, arguments, tf_config, message):
    monkeypatch.setenv(
        "TF_CONFIG", json.dumps(two_workers()[0]) if tf_config is None else tf_config
    )
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    assert message in command("train", "--gin_file", *arguments, status=2)
