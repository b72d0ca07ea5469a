"""Ten problems of posteriordb, beside pm.sample and nutpie with its low-rank mass matrix.

Each side fits each problem in a new process whose PyTensor cache is empty, then a new copy of the model in the same
process, and then a compiled one. `POSTERIORDB` is a regular expression that chooses some of the problems.
"""

import multiprocessing
import os
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import infocomp as ic
from tests.benchmarks.measure import least_effective, timed
from tests.benchmarks.problems import POSTERIORDB, model_of, published
from tests.benchmarks.sampling import CORES, OPTIONS

HARD = ["mcycle_gp", "hudson_lynx_hare"]
REPEATS = 3


def worst_mean(name, fit):
    """The largest distance of a posterior mean from its published value, in the draws' standard deviations."""
    distances = []
    for label, value in published(name)[1].items():
        variable, _, index = label.rstrip("]").partition("[")
        draws = fit["posterior"][variable].values
        draws = draws[..., int(index) - 1] if index else draws
        distances.append(abs(draws.mean() - value) / draws.std())
    return max(distances)


def rate(model, work):
    """The least effective draws a second, of the median run."""
    runs = [timed(work) for _ in range(REPEATS)]
    return np.median([least_effective(fit, model) / seconds for seconds, fit in runs])


def twice(name, sample):
    (first, _), (again, fit) = (timed(lambda: sample(model_of(name))) for _ in range(2))
    found = {"first": first, "again": again, "effective": least_effective(fit, model_of(name))}
    found["divergent"] = int(fit["sample_stats"]["diverging"].sum())
    return found | ({"worst mean": worst_mean(name, fit)} if name in HARD else {}), fit


def ours(name):
    found, fit = twice(name, lambda model: ic.gibbs(model, **OPTIONS))
    found |= {"sampler": fit.attrs["sampler"], "reliable": bool(fit["complexity"]["reliable"])}
    if name not in HARD:
        compiled = ic.compile(model := model_of(name), quiet=True)
        ic.gibbs(compiled, **OPTIONS)
        found["compiled rate"] = rate(model, lambda: ic.gibbs(compiled, **OPTIONS))
    return found


def theirs(name):
    def low_rank(compiled):
        return nutpie.sample(compiled, chains=4, cores=CORES, adaptation="low_rank", progress_bar=False)

    warnings.simplefilter("ignore")
    found, _ = twice(name, lambda model: pm.sample(model=model, **OPTIONS))
    if name not in HARD:
        model = model_of(name)
        compiling, compiled = timed(nutpie.compile_pymc_model, model)
        sampling, fit = timed(low_rank, compiled)
        found["low-rank rate"] = least_effective(fit, model) / (compiling + sampling)
        found["low-rank compiled rate"] = rate(model, lambda: low_rank(compiled))
    return found


def afresh(work, name):
    with TemporaryDirectory() as cache:
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(work, name).result()


def measured(names):
    rows = {}
    for name in filter(re.compile(os.environ.get("POSTERIORDB", "")).search, names):
        rows[name] = afresh(ours, name) | {f"peer's {key}": value for key, value in afresh(theirs, name).items()}
        print(name, pd.Series(rows[name]).to_string(float_format="{:.4g}".format), sep="\n", flush=True)
    return pd.DataFrame(rows).T


def eight():
    table = measured([name for name in POSTERIORDB if name not in HARD])
    leads = {
        "time, first": table["peer's first"] / table["first"],
        "time, again": table["peer's again"] / table["again"],
        "rate, new model": table["effective"] / table["again"] / table["peer's low-rank rate"],
        "rate, compiled": table["compiled rate"] / table["peer's low-rank compiled rate"],
    }
    leads = pd.DataFrame(leads).astype(float)
    leads.loc["geometric mean"] = np.exp(np.log(leads).mean())
    print("infocomp's lead", leads.to_string(float_format="{:.3g}".format), sep="\n", flush=True)


def hard():
    measured(HARD)


BENCHMARKS = [eight, hard]
