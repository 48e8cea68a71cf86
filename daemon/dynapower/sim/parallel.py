"""Spreads simulated jobs over the processor's cores."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

# A login node may have hundreds, and other users.
MOST_WORKERS = 16


def in_parallel(run: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> Iterator[_Result]:
    """Results come in the order of the jobs."""
    workers = min(len(os.sched_getaffinity(0)), len(jobs), MOST_WORKERS)
    if workers < 2:
        yield from map(run, jobs)
        return
    context = multiprocessing.get_context("fork")
    with context.Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        yield from pool.imap(run, jobs)
