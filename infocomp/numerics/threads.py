"""Share array work that releases the interpreter's lock among threads."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

CORES = min(4, os.cpu_count() or 1)


def threaded[A, T](work: Callable[[A], T], tasks: Iterable[A], cores: int = CORES) -> list[T]:
    """The results in order; a task starts no threads of its own. Ctrl-C waits for those that have started."""
    tasks = list(tasks)
    if cores == 1 or len(tasks) <= 1 or threading.current_thread().name.startswith(__name__):
        return [work(task) for task in tasks]
    # NumPy keeps `errstate` in the context, which a new thread does not inherit.
    pool, context = ThreadPoolExecutor(cores, __name__), copy_context()
    try:
        return list(pool.map(lambda task: context.copy().run(work, task), tasks))
    finally:
        pool.shutdown(cancel_futures=True)
