"""Decides, from a short measurement, how many processes step a run's environments."""

import contextlib
import dataclasses
import pickle
import random
import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import tree
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.config.settings import Settings
from tfgail.core import specs
from tfgail.core.errors import LOGGER, UserError, notice
from tfgail.envs.task import Task
from tfgail.envs.worker_pool import WorkerPool
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.policies.py_policies import RandomPolicy
from tfgail.runtime import machine

TIMED_STEPS = 8
# Processes pay if they save more than their messages cost at each step, and than their start.
_MESSAGE_SECONDS, _START_SECONDS = 150e-6, 5.0
# A simulator that mostly waits gains from more processes than there are cores, up to this many.
_WAITING_PROCESSES = 8


def start_workers(
    settings: Settings, task: Task, policy: TFPolicy, num_envs: int, steps: int
) -> None:
    """Starts the task's worker processes, if the settings ask for them or if they pay.

    Args:
        settings: The run's settings.
        task: The task whose pool is started.
        policy: Gives the specs and the action mask.
        num_envs: The size of the batches that this process will step.
        steps: About how many steps it will take.
    """
    source, processes = task.source, settings.environment.env_processes
    if source is None or processes == 1 or not steps:
        return
    is_movable = not (source.is_single or source.text_encoder)
    if processes and not is_movable:
        raise UserError(
            "env_processes needs an environment that can be made several times, and no "
            "text_encoder. Leave it unset."
        )
    if processes:
        return _point_out(task.workers.start(source, processes))
    # A closure, an object or a callback may share state with the caller, and a copy would not.
    if (
        not is_movable
        or source.recipe["unrecorded"]
        or settings.run.callbacks
        or task.runs_on_envpool
    ):
        return
    try:
        seconds, cpu_seconds = _step_cost(task, policy)
        processes = processes_for(
            seconds, cpu_seconds, num_envs, steps, settings.cluster.collectors
        )
        if processes < 2:
            return
        if changed := task.workers.start(source, processes):
            task.workers.close()
            notice(
                f"The environments stay in this process, since {changed} differs in one that "
                "imports them afresh. To use several, pass that in env_kwargs or through gin."
            )
        else:
            LOGGER.info(
                "A step takes %.2g ms, so %d processes share them.", 1e3 * seconds, processes
            )
    except UserError as error:
        if processes:
            notice(f"The environments stay in this process, since another failed. {error}")


def check_collectors_task(task: Task) -> None:
    """Says so if the collectors that this process starts would see the environment otherwise."""
    if task.source and not task.runs_on_envpool:
        with contextlib.closing(WorkerPool()) as pool:
            _point_out(pool.start(dataclasses.replace(task.source, text_encoder=None), 2))


def _point_out(changed: str | None) -> None:
    if changed:
        notice(
            f"The other processes import the environment afresh, so their {changed} is not this "
            "program's. If the task depends on it, pass it in env_kwargs or through gin."
        )


def processes_for(
    seconds: float, cpu_seconds: float, num_envs: int, steps: int, collectors: int = 0
) -> int:
    """Returns the number of processes for steps that take that much wall time and CPU time."""
    cores = machine.cores()
    fitting = int(cores * seconds / max(cpu_seconds, 1e-9))
    count = min(num_envs, max(cores, collectors, min(fitting, _WAITING_PROCESSES)))
    saved = seconds * (1 - 1 / count)
    return count if saved * num_envs > _MESSAGE_SECONDS and saved * steps > _START_SECONDS else 1


def _step_cost(task: Task, policy: TFPolicy) -> tuple[float, float]:
    """Returns a step's median wall and CPU time, or zeros if the environment must stay here.

    One that draws from a global random generator would give other results in other processes.
    """
    legal, times = RandomPolicy(policy, 0), list[tuple[float, float]]()

    def mild(spec: Any, sampled: np.ndarray) -> np.ndarray:
        if not specs.is_continuous(spec):
            return sampled
        return np.clip(np.zeros_like(sampled), *specs.bounds(spec)).astype(sampled.dtype)

    def act(time_step: TimeStep) -> Any:
        return tree.map_structure(mild, legal.action_spec, legal.action(time_step).action)

    class Timed(gymnasium.Wrapper):
        def step(self, action: Any) -> Any:
            with _timed(times):
                result = self.env.step(action)
            return result

    before = random.getstate(), np.random.get_state()
    try:
        evaluate_policy(FunctionPolicy(act), lambda: Timed(task.make_gymnasium()), [0], TIMED_STEPS)
        is_global = pickle.dumps(before) != pickle.dumps((random.getstate(), np.random.get_state()))
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
    wall, cpu = np.median(times, 0)
    return (0.0, 0.0) if is_global else (wall, cpu)


@contextlib.contextmanager
def _timed(times: list[tuple[float, float]]) -> Iterator[None]:
    """Appends the block's wall and CPU time, less any wait for a core on a busy machine."""
    queued, sleeps = machine.queued_seconds(), machine.sleeps()
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    has_slept = machine.sleeps() > sleeps
    unqueued = wall - (machine.queued_seconds() - queued)
    wall = max(unqueued, min(wall, cpu)) if has_slept else min(wall, cpu)
    times.append((wall, cpu))
