"""Small fits in each released format, and the numbers that their release gave for them.

`python -m tests.saved.make` adds those of a new format version.
"""

import json
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, X

FOLDER = Path(__file__).parent
ROOTS = np.sqrt(np.arange(9))
DESIGN = np.c_[np.ones(6), np.linspace(-1, 1, 6)]
FRAME = pd.DataFrame({"x": DESIGN[:, 1], "y": np.array(X, dtype=float)})
SMALL = {"draws": 3, "chains": 1, "random_seed": 0}
SOME = {"draws": 30, "chains": 1, "random_seed": 0}
SAMPLED = {"draws": 100, "chains": 2, "random_seed": 0}


@cache
def normal():
    with pm.Model():
        pm.Normal("x", pm.Normal("mu"), observed=X)
        return ic.compile(quiet=True)


def slope():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", DESIGN[:, 1]), observed=pm.Data("response", 1.0 * np.array(X)))
    return model


def bambi():
    import bambi as bmb

    return bmb.Model("y ~ x", FRAME)


def regression():
    return ic.LinearRegression(DESIGN, precision=0.1, scale=0.5, nested=True)


def union():
    return ic.Union({"list": ic.Candidates(MEMBERS, PRIOR), "any": ic.Simplex(3)})


def gibbs(data, **options):
    return lambda model: ic.gibbs(model, data, lam=2, **SOME | options)


def path(data):
    return lambda model: ic.path(model, data, lam=[1, 3])


# What makes the model, what makes its fit, and test data.
CASES = {
    "pymc": (normal, lambda model: ic.gibbs(model, lam=2, **SAMPLED), [0, 1]),
    "path": (normal, lambda model: ic.path(model, lam=[1, 3], **SAMPLED), [0, 1]),
    "mml": (normal, lambda model: ic.mdl(model, random_seed=0), [0, 1]),
    "variational": (normal, lambda model: ic.variational(model, **SAMPLED), [0, 1]),
    "covariates": (slope, gibbs(None, **SAMPLED), {"x": [0.5, 2.0], "y": [0.0, 1.0]}),
    "bambi": (bambi, gibbs(None, **SAMPLED | {"draws": 300}), FRAME[:2]),
    "pymc-net": (lambda: ic.Net(normal(), mu=9), gibbs(None), [0, 1]),
    "union": (union, lambda model: ic.gibbs(model, X, **SMALL), [0, 1]),
    "union-path": (union, path(X), [0, 1]),
    "candidates": (lambda: ic.Candidates(MEMBERS, PRIOR), gibbs(X, data_weights=[1, 2, 0, 1, 1, 3]), [0, 1]),
    "candidates-path": (lambda: ic.Candidates(MEMBERS, PRIOR), path(X), [0, 1]),
    "matrix": (lambda: ic.Candidates.from_log_likelihood(np.log(MEMBERS)[:, X]), gibbs(None), None),
    "net": (lambda: ic.Net(stats.norm, loc=[0, 1], scale=[1, 2]), lambda model: ic.mdl(model, X), [0, 1]),
    "countable": (lambda: ic.Countable(stats.poisson, stats.geom(0.5)), gibbs(X), [0, 1]),
    "simplex": (lambda: ic.Simplex("abc"), gibbs("abacbb"), "ab"),
    "regression": (regression, gibbs(X), (DESIGN[:2] * 2, [0, 1])),
    "regression-path": (regression, path(X), (DESIGN[:2] * 2, [0, 1])),
    "density": (ic.PiecewisePolynomials, lambda model: ic.mdl(model, ROOTS, **SMALL), [0, 1]),
    "histogram": (lambda: ic.Histograms(support=(0, 3)), gibbs(ROOTS), [0, 1]),
    "equal": (lambda: ic.Histograms("equal"), gibbs(X), [0, 1]),
    "boxes": (lambda: ic.Histograms(support=(-1, 3)), gibbs(np.c_[ROOTS, ROOTS[::-1]][:3], draws=3), [[0, 1]]),
    "chain": (lambda: ic.MarkovChains(2), gibbs(X * 3, data_weights=np.arange(18) % 3), [0, 1]),
    "tree": (lambda: ic.ContextTrees(2), lambda model: ic.gibbs(model, X * 3, **SMALL), [0, 1]),
}


def numbers(fit, model, test_data):
    """All that can be read from a fit without fitting again."""
    found = {"summary": ic.summary(fit).select_dtypes(float).to_numpy()}
    if "lam" in fit["complexity"].dims:
        fit = ic.at(fit, 2, model, random_seed=0)
        found["at"] = ic.summary(fit)["value"].to_numpy()
    with warnings.catch_warnings(action="ignore", category=ic.ReliabilityWarning):
        if test_data is not None:
            found["held_out"] = ic.compare({"fit": fit}, models=model, test_data=test_data)["score"].to_numpy()
        if fit.attrs["estimator"] == "gibbs" and fit["posterior"].sizes["draw"] > 25 and "at" not in found:
            found["loo"] = ic.loo(fit, model, max_refits=0).elpd_i.values
        with suppress(ic.Unsupported):
            found["certify"] = ic.certify(fit, model, max_density=9)["bound"]
        if "at" not in found and test_data is not None and fit.attrs["model"] not in ("MarkovChains", "ContextTrees"):
            found["spread"] = ic.compute_divergence(fit, model)["information"]["rho_spread"].values[0, :3]
    return {name: np.ravel(values).tolist() for name, values in found.items()}


if __name__ == "__main__":
    for name, (make_model, make_fit, test_data) in CASES.items():
        fit = make_fit(model := make_model())
        file = FOLDER / f"{fit.attrs['format_version']}-{name}.nc"
        if not file.exists():
            fit.to_netcdf(file)
        if not file.with_suffix(".json").exists():
            file.with_suffix(".json").write_text(json.dumps(numbers(ic.load(file), model, test_data)) + "\n")
