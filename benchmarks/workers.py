"""Processes that train side by side, each on cores of its own."""

import concurrent.futures
import multiprocessing
import os
from typing import Any


def pool(count: int) -> concurrent.futures.ProcessPoolExecutor:
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
    shares = context.Queue()
    for worker in range(count):
        shares.put(cores[worker::count] or cores)
    return concurrent.futures.ProcessPoolExecutor(count, context, _start, (shares,))


def _start(shares: Any) -> None:
    os.sched_setaffinity(0, shares.get())
    from tfgail.cli.quiet import quiet_start

    quiet_start()
