"""Timing and reporting for the benchmarks."""

import time

import numpy as np


def timed(work):
    """Seconds, and the result."""
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def side_by_side(repeats, **works):
    """The median seconds of each, taken in turn so that they share the machine's noise."""
    times = [[timed(lambda work=work, i=i: work(i))[0] for work in works.values()] for i in range(repeats)]
    return dict(zip(works, np.median(times, axis=0), strict=True))


def report(label, times):
    """The first entry is infocomp's; each other is followed by how many times longer it took."""
    (name, ours), *others = times.items()
    print(
        f"{label}: {name} {ours:.3g} s", *(f"| {other} {t:.3g} s ({t / ours:.2f}×)" for other, t in others), flush=True
    )


def peak_megabytes():
    """The most memory that this process has held."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
