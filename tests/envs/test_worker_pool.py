"""Environments in worker processes give what they give in this one."""

import contextlib
import os

import numpy as np
import pytest
import tree
from tf_agents.specs.array_spec import sample_spec_nest

from tests import costly_tasks
from tfgail import UserError
from tfgail.envs.load import make_batch
from tfgail.envs.source import EnvSource
from tfgail.envs.worker_pool import WorkerPool
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.policies.function_policy import FunctionPolicy


@contextlib.contextmanager
def started(processes=3, **kwargs):
    source = EnvSource(costly_tasks.Everything, {"max_episode_steps": 4, **kwargs})
    with contextlib.closing(WorkerPool()) as pool:
        pool.start(source, processes)
        yield source, pool


def time_steps(source, size, pool):
    random = np.random.RandomState(0)
    with make_batch(source, size, 5, use_envpool=False, workers=pool) as env:
        actions = [sample_spec_nest(env.action_spec(), random, (size,)) for _ in range(20)]
        return [env.reset(), *map(env.step, actions)]


def test_steps_and_measurements_do_not_depend_on_the_processes():
    def act(step):
        count = len(step.step_type)
        return {"move": np.zeros((count, 2), np.float32), "stop": np.ones(count, int)}

    with started() as (source, pool):
        for size in (7, 2):
            spread, alone = (time_steps(source, size, x) for x in (pool, None))
            tree.map_structure(np.testing.assert_array_equal, spread, alone)
            assert {int(kind) for step in spread for kind in step.step_type} == {0, 1, 2}
        playing = FunctionPolicy(act), source.make
        spread, alone = (evaluate_policy(*playing, range(53), 4, x) for x in (pool, None))
        singly = [evaluate_policy(*playing, [seed], 4).successes[0] for seed in range(53)]
    assert spread.metrics() == alone.metrics() and len(spread.episodes) == 53
    assert spread.successes == singly and 0 < sum(singly) < 53


@pytest.mark.parametrize(
    ("fault", "said"),
    [("make", "no licence"), ("raise", "raised ValueError: bad joint"), ("crash", "status 7")],
)
def test_a_workers_fault_is_one_error_and_leaves_no_process(fault, said):
    def children():
        with open(f"/proc/self/task/{os.getpid()}/children") as listed:
            return set(listed.read().split())

    before = children()
    with pytest.raises(UserError, match=said), started(2, fault=fault, parent=os.getpid()) as both:
        time_steps(both[0], 2, both[1])
    assert children() <= before
