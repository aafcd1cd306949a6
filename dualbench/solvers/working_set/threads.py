"""Distributes tiles of work over the cores.

BLAS can thread a tile's matrix product but not the `exp` that follows it, so the tiles get the threads
and BLAS is limited to one. Its threads also spin while they wait, which is very slow on a busy machine.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController

_thread_count: ContextVar[int | None] = ContextVar("thread_count", default=None)
# OpenBLAS has one thread count for the process, which only the thread that set it may restore.
# That thread holds the lock, and keeps the original count in the list.
_blas_lock = threading.Lock()
_original_counts: list[int] = []


@cache
def _get_blas_controller() -> ThreadpoolController:
    """`threadpool_limits` would search for the libraries again on every call, which takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def use_threads(count: int | None = None) -> Iterator[int]:
    """Limit BLAS to one thread, and let `run_tasks` use `count` threads.

    The default is the enclosing call's count or else BLAS's, so OMP_NUM_THREADS, threadpoolctl and the
    limits that joblib sets in its workers all apply.
    """
    blas = _get_blas_controller()
    counts = _original_counts[:] or [library.num_threads for library in blas.lib_controllers]
    blas_count = min(counts, default=os.process_cpu_count() or 1)
    count = count or _thread_count.get() or blas_count
    with ExitStack() as stack, _thread_count.set(count):
        if _blas_lock.acquire(blocking=False):
            stack.callback(_blas_lock.release)
            stack.callback(_original_counts.clear)
            _original_counts.extend(counts)
            for library in blas.lib_controllers:
                stack.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(1)
        yield count


def get_thread_count() -> int:
    """Return the number of threads that the enclosing `use_threads` allows."""
    return _thread_count.get() or 1


def run_tasks[Task](work: Callable[[Task], None], tasks: Sequence[Task]) -> None:
    """Call `work` on every task. An exception in any thread, or Ctrl-C, cancels the pending tasks."""
    if (count := _thread_count.get()) is None:
        with use_threads():
            run_tasks(work, tasks)
        return
    if (count := min(count, len(tasks))) <= 1:
        for task in tasks:
            work(task)
        return
    pending = iter(tasks)

    def drain_queue() -> None:
        try:
            # All cores are in use, so the tasks within a task get one thread.
            with _thread_count.set(1):
                for task in pending:
                    work(task)
        finally:
            deque(pending, maxlen=0)

    # Tiles are so short that a future for each, as in `Executor.map`, measurably slows a solve.
    with ThreadPoolExecutor(count - 1) as pool:
        futures = [pool.submit(drain_queue) for _ in range(count - 1)]
        drain_queue()
    for future in futures:
        future.result()
