"""Every public function on every kind of model, at a usual size and at ten times that.

Each row has the first call, a repeat, and the peak memory that NumPy and Python held during the first. The baseline
is the same call at the smaller size: `growth` should stay near or below 10.
"""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import infocomp as ic
from tests.benchmarks.measure import timed
from tests.truth import Regression

QUIET = {"progressbar": False}


def pymc_normal(x):
    with pm.Model():
        pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=x)
        return ic.compile(quiet=True)


def kinds(n):
    """Each model with its data and its truth."""
    rng = np.random.default_rng(n)
    x, source = rng.beta(2, 3, n), ic.MarkovSource([[0.8, 0.2], [0.4, 0.6]])
    symbols, regression = source.rvs(n, rng), Regression.simulated(n, 5)
    return {
        "PyMC": (pymc_normal(x), None, stats.beta(2, 3)),
        "Net": (ic.Net(stats.beta, a=np.linspace(1, 4, 30), b=np.linspace(1, 4, 30)), x, stats.beta(2, 3)),
        "Countable": (ic.Countable(stats.poisson, stats.geom(0.5)), rng.poisson(3, n), stats.poisson(3)),
        "Simplex": (ic.Simplex(2), symbols, [2 / 3, 1 / 3]),
        "LinearRegression": (regression.exact_class(), regression.y, stats.norm()),
        "Histograms": (ic.Histograms(support=(0, 1)), x, stats.beta(2, 3)),
        "PiecewisePolynomials": (ic.PiecewisePolynomials(support=(0, 1)), x, stats.beta(2, 3)),
        "MarkovChains": (ic.MarkovChains(3, alphabet=2), symbols, source),
        "ContextTrees": (ic.ContextTrees(3, alphabet=2), symbols, source),
        "Union": (ic.Union({"a": ic.Simplex(2), "b": ic.Net(stats.bernoulli, p=[0.3, 0.5])}), symbols, [2 / 3, 1 / 3]),
    }


def calls(model, data, truth, n):
    fit, path = ic.gibbs(model, data, lam=2, **QUIET), ic.path(model, data, lam=[1, 4], **QUIET)
    new = stats.beta(2, 3).rvs(n) if data is None else data
    return {
        "gibbs": lambda: ic.gibbs(model, data, **QUIET),
        "mdl": lambda: ic.mdl(model, data, **QUIET),
        "variational": lambda: ic.variational(model, data, **QUIET),
        "path": lambda: ic.path(model, data, lam=[1, 2, 4], **QUIET),
        "at": lambda: ic.at(path, 3, model),
        "select_lambda": lambda: ic.select_lambda(model, data, lam=[1, 2], **QUIET),
        "summary": lambda: ic.summary(fit),
        "loo": lambda: ic.loo(fit, model, max_refits=0),
        "compare": lambda: ic.compare({"fit": fit}, models=model, test_data=new),
        "predictive": lambda: ic.predictive(fit, model).rvs(100),
        "compute_divergence": lambda: ic.compute_divergence(fit, model, reference=truth),
        "information_gain": lambda: ic.information_gain(fit, model),
        "psense": lambda: ic.psense(fit, model),
        "certify": lambda: ic.certify(fit, model, max_density=3),
        "bounds.risk": lambda: ic.bounds.risk(model, truth, n=n, lam=2),
        "simulate": lambda: ic.simulate(model, truth, n=n, repeats=2, bound=False, **QUIET),
        "plot_complexity": lambda: ic.plot_complexity(path, backend="none"),
    }


def every_function():
    warnings.simplefilter("ignore")
    rows = {}
    for n in (300, 3000):
        for kind, (model, data, truth) in kinds(n).items():
            for name, call in calls(model, data, truth, n).items():
                tracemalloc.start()
                try:
                    first, peak = timed(call)[0], tracemalloc.get_traced_memory()[1] / 2**20
                except (TypeError, ValueError):
                    continue  # The pairing has no meaning.
                finally:
                    tracemalloc.stop()
                rows.setdefault((kind, name), {}).update(
                    {f"first {n}": first, f"repeat {n}": timed(call)[0], f"MB {n}": peak}
                )
    table = pd.DataFrame(rows).T
    table["growth"] = table["repeat 3000"] / table["repeat 300"]
    print(table.round(2).to_string())


BENCHMARKS = [every_function]
