"""The private parts of `tf.distribute` that multi-worker training needs."""

from collections.abc import Mapping

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.tsl.protobuf.coordination_config_pb2 import CoordinatedJob


def worker_index(strategy: tf.distribute.Strategy) -> int:
    """Returns this worker's index in the cluster, which is 0 for the chief or a single worker."""
    return getattr(strategy.extended, "_id_in_cluster", 0)


def set_startup_timeout(tasks: Mapping[str, int], seconds: float) -> None:
    """Limits the wait for the other workers, which `MultiWorkerMirroredStrategy` sets to an hour.

    Args:
        tasks: The number of tasks in each job. The first job has the chief.
        seconds: How long the workers may take to register.
    """
    context.context().configure_coordination_service(
        "standalone",
        f"/job:{next(iter(tasks))}/replica:0/task:0",
        cluster_register_timeout_in_ms=int(1000 * seconds),
        coordinated_jobs=[CoordinatedJob(name=job, num_tasks=n) for job, n in tasks.items()],
    )
