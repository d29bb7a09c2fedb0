"""Runs independent pieces of work on several cores, in forks of this process.

A fork starts at once, and already has torch, the data and a user's model.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from shiftlab.core.errors import ShiftlabError

MAX_PROCESSES = 8
"""Each needs memory for its own models and activations."""
_work: Callable[[Any], Any]
"""Set in each fork, so that it need not be pickled."""


def map_in_forks[T, R](work: Callable[[T], R], items: Sequence[T], cores: int) -> Generator[R]:
    """Yield `work(item)` for each item, in order. Only the items and the results are pickled.

    Without Linux, where alone forking is safe, or with one core, this process does the work.
    """
    count = min(cores, len(items), MAX_PROCESSES)
    if count < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work,)) as pool:
        try:
            # The other threads draw progress and renew locks, and no fork needs what they hold.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                results = pool.map(_call, items)
            yield from results
        except BrokenExecutor as error:
            raise ShiftlabError("A worker process died, perhaps for lack of memory") from error
        except BaseException:
            pool.kill_workers()
            raise


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)  # the parent's thread pools do not exist here
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A fork that outlived a killed parent would keep the run locked."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(item: Any) -> Any:
    return _work(item)
