"""Each test fails if a library's private name goes away or changes its meaning."""

from unittest import mock

import gin
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tfgail
import tfgail.config
from tfgail.adapters import distribute_internals, gin_internals, onnx_internals
from tfgail.adapters.envpool_internals import RawStepper


def test_gins_bindings_calls_scopes_and_registry():
    gin.clear_config()
    gin.parse_config(["tfgail.train.feed = @big/tfgail.RolloutFeed", "RolloutFeed.num_envs = 3"])
    key = ("", "tfgail.RolloutFeed")
    assert gin_internals.bindings()[key] == {"num_envs": 3} and not gin_internals.was_called(key)
    gin.get_configurable("tfgail.RolloutFeed")()
    assert gin_internals.was_called(key)
    assert gin_internals.referenced_scopes() == {"big"}
    assert "tfgail.BCAgent" in gin_internals.registered_names()
    assert gin_internals.wrapped("BCAgent") is tfgail.BCAgent
    gin.clear_config()


def test_gins_configuration_is_put_back_and_defaults_do_not_replace_bindings():
    gin.parse_config("tfgail.RolloutFeed.num_envs = 3")
    before, key = gin.config_str(), ("", "tfgail.RolloutFeed")
    with gin_internals.preserved():
        gin_internals.add_defaults({key: {"num_envs": 1, "rollout_steps": 2}})
        assert gin_internals.bindings()[key] == {"num_envs": 3, "rollout_steps": 2}
        gin.finalize()
    assert gin.config_str() == before and not gin.config_is_locked()
    assert gin_internals.selector_of(tfgail.BCAgent) == "tfgail.BCAgent"


def test_raw_steps_equal_envpools_own():
    envpool = pytest.importorskip("envpool")
    raw, public = (envpool.make_gymnasium("CartPole-v1", num_envs=3, seed=0) for _ in range(2))
    raw.reset(), public.reset()
    step, ended = RawStepper(raw, 3), 0
    for _ in range(20):
        action = np.array([0, 1, 1])
        observation, reward, terminated, _, info = public.step(action)
        wanted = observation, reward, terminated, info["elapsed_step"]
        for pair in zip(step(action), wanted, strict=True):
            np.testing.assert_array_equal(*pair)
        ended += terminated.sum()
    assert ended


def test_the_startup_timeout_reaches_the_coordination_service():
    fresh = context.Context()
    with mock.patch.object(context, "context", lambda: fresh):
        distribute_internals.set_startup_timeout({"chief": 1, "worker": 2}, 1.5)
    service = fresh.coordination_service
    assert service.cluster_register_timeout_in_ms == 1500
    assert service.service_leader == "/job:chief/replica:0/task:0"
    assert [job.num_tasks for job in service.coordinated_job_list] == [1, 2]


def test_the_worker_index_is_the_strategys_own(monkeypatch):
    """tests/distributed/test_strategies.py has two real workers."""
    with tf.Graph().as_default():
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    monkeypatch.setattr(strategy.extended, "_id_in_cluster", 2)  # Raises if there is none.
    assert distribute_internals.worker_index(strategy) == 2
    assert distribute_internals.worker_index(tf.distribute.get_strategy()) == 0


def test_a_convolution_in_a_branch_converts_to_onnx():
    tf2onnx, runtime = map(pytest.importorskip, ("tf2onnx", "onnxruntime"))
    kernel = tf.Variable(tf.ones([3, 3, 1, 1]))

    @tf.function
    def function(x):
        y = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.nn.conv2d(x, kernel, 1, "SAME"), lambda: -x)
        return {"y": y}

    traced = function.get_concrete_function(tf.TensorSpec([None, 2, 2, 1], name="x"))
    session = runtime.InferenceSession(onnx_internals.to_onnx(tf2onnx, traced, 17))
    for value, expected in ((1, 4), (-2, 2)):
        assert (session.run(["y"], {"x": np.full((1, 2, 2, 1), value, "f")})[0] == expected).all()
