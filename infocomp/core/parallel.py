"""Run independent tasks here, or on a `concurrent.futures` executor or a Dask client."""

from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from functools import lru_cache
from typing import Any

import cloudpickle

from infocomp.core.run import Run
from infocomp.numerics import threads


@lru_cache(maxsize=2)
def _unpacked(packed: bytes) -> Callable[[Any], Any]:
    """A worker keeps the function, and so any model that it has compiled, from one task to the next."""
    return cloudpickle.loads(packed)


def _remote(packed: bytes, task: Any, cores: int | None) -> Any:
    with threads.limited(cores):
        return _unpacked(packed)(task)


def completed(
    work: Callable[[Any], Any], tasks: Any, executor: Any, run: Run, description: str
) -> Iterator[tuple[int, Any]]:
    """Each task's position and its result, or the exception that it raised, as tasks finish.

    A task must carry its own seed, so that its result does not depend on where or when it runs.
    """
    with run.progress(description, len(tasks)) as bar:
        if executor is None:
            for position, task in enumerate(tasks):
                try:
                    outcome = work(task)
                except Exception as error:
                    outcome = error
                yield position, outcome
                bar.update()
            return
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        if not hasattr(executor, "submit"):
            raise TypeError("executor must be a concurrent.futures executor or a dask.distributed client.")
        packed = cloudpickle.dumps(work)
        futures = {executor.submit(_remote, packed, task, run.cores): position for position, task in enumerate(tasks)}
        try:
            for future in as_completed(futures):
                yield (
                    futures[future],
                    RuntimeError("Cancelled.") if future.cancelled() else future.exception() or future.result(),
                )
                bar.update()
        finally:
            for future in futures:
                future.cancel()


def mapped(work: Callable[[Any], Any], tasks: Any, executor: Any, run: Run, description: str) -> list[Any]:
    """The results in order. The first failure is raised."""
    results = {}
    for position, outcome in completed(work, tasks, executor, run, description):
        if isinstance(outcome, BaseException):
            raise outcome
        results[position] = outcome
    return [results[position] for position in range(len(tasks))]
