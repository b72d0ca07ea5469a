"""Timing and reporting for the benchmarks."""

import re
import time
from pathlib import Path

import numpy as np


def timed(work, *arguments):
    """Seconds, and the result."""
    start = time.perf_counter()
    value = work(*arguments)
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


def least_effective(fit, model):
    """The smallest bulk effective sample size among a PyMC model's free variables."""
    import arviz as az

    sizes = az.ess(fit, var_names=[variable.name for variable in model.free_RVs])
    return min(float(size.min()) for size in sizes.data_vars.values())


def _status(field):
    """A size in megabytes, from Linux's account of this process."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_megabytes():
    """The most memory that this process has held."""
    return _status("VmHWM")


def megabytes():
    return _status("VmRSS")


def added_megabytes(work):
    """How far memory rose above its level before the work, and the result. It resets the peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before, value = megabytes(), work()
    return peak_megabytes() - before, value
