"""Where training runs: the kind of device, and the `tf.distribute` strategy."""

import contextlib
import json
import os
import socket
from typing import Any

import tensorflow as tf

from tfgail.adapters.distribute_internals import set_startup_timeout
from tfgail.core.errors import LOGGER, UserError
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.distributed.worker_port import closed_to_other_machines
from tfgail.feeds.interfaces import bypass_proxy
from tfgail.runtime import interrupts
from tfgail.runtime.deadline import Deadline, polls
from tfgail.runtime.muting import muted_stderr


def select_device(kind: str) -> None:
    """Hides the GPUs if `kind` is "cpu". Call it before TensorFlow's first operation."""
    if kind == "cpu":
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")


def strategy_for(config: ClusterConfig, *, online: bool) -> tf.distribute.Strategy:
    """Returns the strategy that the settings and TF_CONFIG ask for.

    With the device "auto", only offline training uses a GPU, because acting calls a small network
    at every step.
    """
    gpus = len(tf.config.list_physical_devices("GPU"))
    if config.device == "gpu" and not gpus:
        raise UserError(
            "TensorFlow finds no GPU. Install its CUDA libraries (pip install "
            "'tensorflow[and-cuda]==2.15.1'), or choose --device cpu."
        )
    kind = (
        "cpu"
        if config.device == "cpu" or not gpus or (config.device == "auto" and online)
        else "gpu"
    )
    select_device(kind)
    workers = _worker_addresses()
    replicas = config.replicas or (gpus if kind == "gpu" and not online else 1)
    if online and (workers or replicas > 1):
        raise UserError(
            "Only BC and the sequence agent train on several replicas or workers. Unset TF_CONFIG "
            "and tfgail.train.replicas; --collectors spreads this preset's work."
        )
    if workers:
        strategy = _multi_worker(workers, config.wait_seconds)
    elif replicas > 1:
        strategy = tf.distribute.MirroredStrategy(_devices(kind.upper(), replicas))
    else:
        strategy = tf.distribute.get_strategy()
    with muted_stderr():  # XLA announces its first compilation, whatever the log level.
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(1.0))
    return strategy


def _devices(kind: str, count: int) -> list[Any]:
    if kind == "CPU":
        with contextlib.suppress(RuntimeError):
            configurations = [tf.config.LogicalDeviceConfiguration()] * count
            (processor, *_) = tf.config.list_physical_devices(kind)
            tf.config.set_logical_device_configuration(processor, configurations)
    found = tf.config.list_logical_devices(kind)
    if len(found) < count:
        raise UserError(f"replicas is {count}, but TensorFlow has {len(found)} {kind} devices.")
    return found[:count]


def _worker_addresses() -> list[str]:
    """Returns the workers' addresses from TF_CONFIG, or nothing if there are fewer than two."""
    try:
        tf_config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = tf_config.get("cluster", {})
        addresses = [*cluster.get("chief", []), *cluster.get("worker", [])]
        if len(addresses) < 2:
            return []
        task = tf_config["task"]
        valid = cluster[task["type"]][int(task["index"])] in addresses
        if valid and all(address.rpartition(":")[2].isdigit() for address in addresses):
            return addresses
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise UserError(
        'TF_CONFIG must be JSON like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
        '"task": {"type": "worker", "index": 0}}, in which the task is one of the workers.'
    )


def _wait_for_ports(addresses: list[str], deadline: Deadline) -> None:
    """Waits until every address accepts connections, which the strategy would do for ever."""
    for address in addresses:
        host, port = address.rsplit(":", 1)
        for _ in polls():
            with contextlib.suppress(OSError), socket.create_connection((host, int(port)), 2):
                break
            deadline.waiting_for(f"the worker at {address}")


def _multi_worker(addresses: list[str], seconds: float) -> tf.distribute.Strategy:
    for address in addresses:
        bypass_proxy(address.rpartition(":")[0])
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=seconds)
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    cluster = resolver.cluster_spec().as_dict()
    jobs = [name for name in ("chief", "worker") if cluster.get(name)]
    if (resolver.task_type, resolver.task_id) == (jobs[0], 0):
        _wait_for_ports(addresses[1:], Deadline(seconds))
    else:
        LOGGER.info("Waiting for the chief at %s, for up to %g seconds.", addresses[0], seconds)
    try:
        set_startup_timeout({job: len(cluster[job]) for job in jobs}, seconds)
        own = cluster[resolver.task_type][resolver.task_id]
        # Python's signal handlers cannot run during this call.
        with closed_to_other_machines(own, addresses), interrupts.fatal():
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (tf.errors.OpError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"Cannot join the workers in TF_CONFIG: {cause}") from error
