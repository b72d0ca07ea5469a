"""Share array work that releases the interpreter's lock among threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

# The `cores=` of the call in progress.
LIMIT: ContextVar[int | None] = ContextVar("cores", default=None)


def cores() -> int:
    """How many threads may run. The default is PyMC's."""
    return LIMIT.get() or min(4, os.cpu_count() or 1)


@contextmanager
def limited(most: int | None) -> Iterator[None]:
    """Set the limit inside a block. None leaves it as it is."""
    token = LIMIT.set(most or LIMIT.get())
    try:
        yield
    finally:
        LIMIT.reset(token)


def threaded[A, T](work: Callable[[A], T], tasks: Iterable[A]) -> list[T]:
    """The results in order; a task starts no threads of its own. Ctrl-C waits for those that have started."""
    tasks = list(tasks)
    if len(tasks) <= 1 or cores() == 1:
        return [work(task) for task in tasks]
    pool = ThreadPoolExecutor(cores())
    # A new thread does not inherit the context, where NumPy keeps its `errstate`.
    with limited(1):
        context = copy_context()
    try:
        return list(pool.map(lambda task: context.copy().run(work, task), tasks))
    finally:
        pool.shutdown(cancel_futures=True)
