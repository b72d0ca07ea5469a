"""Any argument of any public function may be junk. The call then gives a result, or an error in our own words."""

import os
import traceback
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import infocomp as ic
from tests.test_bad_input import CLASSES, COUNTS, FAMILY, QUICK
from tests.truth import MEMBERS, PRIOR, Q, X

JUNK = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.sampled_from([10**30, 2**63]),
    st.floats(),
    st.text(max_size=3),
    st.binary(max_size=2),
    st.sampled_from([pd.Series([1, None], dtype="Int64"), pd.DataFrame({"é": [1.5]}), stats.norm(), {}]),
    st.lists(
        st.one_of(st.floats(), st.none(), st.text(max_size=1), st.lists(st.integers(0, 2), max_size=2)), max_size=4
    ),
    st.dictionaries(st.text(max_size=1), st.integers(0, 1), max_size=2),
    arrays.arrays(
        st.sampled_from(["f4", "i2", "?", "c8", "U2", "M8[D]"]),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
    ),
)
FIT = ic.gibbs(FAMILY, X, lam=2, draws=50, random_seed=0)
PATH = ic.path(FAMILY, X, lam=[1, 3])
TREE = ic.mdl(CLASSES["tree"], COUNTS)
UNION = ic.gibbs(CLASSES["union"], COUNTS, draws=2)
CHOSEN = ic.select_lambda(FAMILY, X, lam=[1])
STUDY = ic.simulate(FAMILY, Q, n=[5, 9], repeats=2)
DENSITY = ic.predictive(ic.gibbs(CLASSES["histogram"], COUNTS / 7, draws=2), CLASSES["histogram"])
SETTING = {"model": FAMILY, "truth": Q, "n": 5}
DRAWN = {"backend": "none", "figure_kwargs": None}


def Net(family, **grids):
    return ic.Net(family, **grids)


def loss(**arguments):
    with pm.Model():
        if arguments["pointwise"] is ...:
            arguments["pointwise"] = pm.Normal("a") * np.ones(2)
        ic.loss(**arguments)


CALLS = [
    *((ic.gibbs, {"model": model, "data": COUNTS, "data_weights": None, "draws": 2}) for model in CLASSES.values()),
    (
        ic.mdl,
        {
            "model": FAMILY,
            "data": X,
            "lam": 1,
            "nan_policy": "raise",
            "random_seed": 0,
            "chains": 1,
            "potentials": None,
            "var_names": None,
        },
    ),
    (ic.path, {"model": FAMILY, "data": X, "lam": [1, 2]}),
    (ic.at, {"path": PATH, "lam": 2, "model": FAMILY}),
    (
        ic.select_lambda,
        {"model": FAMILY, "data": X, "lam": [1, 2], "method": "safebayes", "loss": "r-log", "order": "auto", "skip": 0},
    ),
    (ic.summary, {"fit": FIT, "units": "nats"}),
    (ic.compare, {"fits": {"a": FIT}, "models": FAMILY, "test_data": X, "reference": Q, "by": None, "rho": 0.5}),
    (ic.loo, {"fit": FIT, "model": FAMILY, "max_refits": 1}),
    (ic.rho_divergence, {"q": Q, "p": Q, "rho": 0.5, "random_seed": 0}),
    (ic.compute_divergence, {"fit": FIT, "model": FAMILY, "reference": Q, "rho": 0.5}),
    (ic.credible_band, {"fit": FIT, "model": FAMILY, "x": [0], "prob": 0.9}),
    (ic.information_gain, {"fit": FIT, "model": FAMILY, "var_names": None}),
    (ic.certify, {"fit": FIT, "model": FAMILY, "delta": 0.1, "loss": "zero-one", "loss_range": (0, 1), "eta": None}),
    (ic.certify, {"fit": FIT, "model": FAMILY, "rho": 0.5, "family": None, "max_density": None, "lipschitz": None}),
    (ic.held_out_divergence, {"fit": FIT, "model": FAMILY, "test_data": X, "reference": Q}),
    (
        ic.bounds.risk,
        {
            "model": FAMILY,
            "truth": Q,
            "n": 5,
            "lam": 2,
            "estimator": "mdl",
            "rho": 0.5,
            "gap": None,
            "discretisation": None,
        },
    ),
    (ic.simulate, {"model": FAMILY, "truth": Q, "n": 5, "lam": 2, "estimator": "mdl", "repeats": 2, "executor": None}),
    (
        ic.bin_edges,
        {
            "data": COUNTS,
            "support": None,
            "resolution": None,
            "bins": "irregular",
            "location": None,
            "scale": None,
            "cells": None,
        },
    ),
    (ic.Candidates, {"members": MEMBERS, "prior": None, "code_lengths": None}),
    (ic.Candidates.from_log_likelihood, {"matrix": [[0.0]]}),
    (
        Net,
        {"family": stats.norm, "loc": [0, 1], "scale": [1], "prior": None},
    ),
    (ic.LinearRegression, {"X": [[1.0]], "mean": 0, "precision": 1, "shape": 1}),
    (ic.ContextTrees, {"max_depth": 1, "alphabet": None, "stop": None, "initial": "uniform"}),
    (ic.Union, {"members": {"a": FAMILY}, "prior": None, "potentials": None}),
    (ic.MarkovSource, {"transition": [0.5, 0.5]}),
    (ic.MarkovSource([0.5, 0.5]).rvs, {"size": 2, "random_state": 0}),
    (ic.variational, {"model": FAMILY, "data": X, "family": "meanfield"}),
    (ic.compile, {"model": FAMILY, "potentials": None}),
    (loss, {"name": "fit", "pointwise": ..., "observed": [1, 2]}),
    (ic.load, {"path": 0}),
    (
        ic.select_lambda,
        {
            "model": CLASSES["regression"],
            "data": COUNTS,
            "method": "coverage",
            "lam": 1,
            "target": "sigma",
            "level": 0.9,
            "bootstraps": 20,
            "executor": None,
        },
    ),
    (ic.bayes_factor, {"first": FIT, "second": FAMILY, "data": X, "lam": 2}),
    (ic.predictive, {"fit": FIT, "model": FAMILY, "var_name": None}),
    (ic.psense, {"fit": FIT, "model": FAMILY, "var_names": None, "data": None}),
    (ic.integer_code_length, {"k": 1, "code": "harmonic"}),
    (ic.Countable, {"member": stats.poisson, "prior": "harmonic", "max_density": None, "max_members": 5}),
    (ic.Simplex, {"alphabet": 2, "m": 2, "parameters": "ml", "concentration": 1}),
    (ic.Histograms, {"bins": 2, "support": None, "m": None, "code": "harmonic"}),
    (ic.PiecewisePolynomials, {"max_degree": 2, "support": None, "resolution": None, "cells": None}),
    (ic.MarkovChains, {"max_order": 1, "min_order": 0, "alphabet": None, "code": "harmonic"}),
    (ic.Union.part, {"fit": UNION, "name": "a"}),
    (ic.ContextTrees.contexts, {"fit": TREE, "draw": 0}),
    (CLASSES["tree"].top, {"data": COUNTS, "k": 1, "lam": 1}),
    (ic.predictive(TREE, CLASSES["tree"]).next_symbol, {"context": ()}),
    (ic.predictive(TREE, CLASSES["tree"]).log_loss, {"sequence": COUNTS, "skip": 0}),
    (ic.predictive(TREE, CLASSES["tree"]).rvs, {"size": 1, "random_state": 0, "context": ()}),
    *(
        call
        for law in (
            DENSITY,
            ic.predictive(FIT, FAMILY),
            ic.predictive(ic.gibbs(CLASSES["regression"], COUNTS), CLASSES["regression"]),
        )
        for call in (
            (law.pmf if law.discrete else law.pdf, {"x": 0}),
            (law.sf, {"x": 0}),
            (law.ppf, {"q": 0}),
            (law.interval, {"confidence": 0.5}),
            (law.rvs, {"size": 1, "random_state": 0}),
        )
    ),
    (ic.bounds.resolvability, {**SETTING, "lam": 1, "estimator": "mdl"}),
    (ic.bounds.master, {**SETTING, "lam": 2, "gamma": 1, "alpha": 1, "rho": 0.5}),
    (ic.bounds.floor, {**SETTING, "penalty": 1}),
    (ic.bounds.localised, {**SETTING, "lam": 2, "alpha": 0.5}),
    (ic.bounds.prior_decay, {**SETTING, "lam": 1, "gamma": None}),
    (ic.bounds.weak_convergence, {**SETTING, "lam": 1}),
    (ic.bounds.redundancy, SETTING),
    (ic.bounds.hellinger, {"divergence": 1, "rho": 0.5}),
    (ic.bounds.bounded_loss, {"mean_loss": 0.1, "kl": 1, "n": 9, "delta": 0.1, "eta": None}),
    (ic.bounds.decoy_failure, {"n": 3, "m": 5, "lam": 1}),
    (
        ic.bounds.information_posterior,
        {"losses": MEMBERS, "truth": Q, "prior": PRIOR, "posterior": PRIOR, "counts": 1, "alpha": 1, "b": 1},
    ),
    (ic.bounds.upper_discretisation, {"family": stats.norm, "prior": {"loc": stats.uniform()}, "loc": [0, 1]}),
    (ic.plot_path, {"path": PATH, "model": FAMILY, "var_names": None, "prob": None, **DRAWN}),
    (ic.plot_complexity, {"path": PATH, **DRAWN}),
    (ic.plot_frontier, {"path": PATH, "mdl": None, **DRAWN}),
    (ic.plot_selection, {"fit": CHOSEN, **DRAWN}),
    (ic.plot_code_lengths, {"fits": {"a": FIT}, "units": "bits", **DRAWN}),
    (ic.plot_weights, {"fit": FIT, "top": 2, **DRAWN}),
    (ic.plot_information_gain, {"table": ic.information_gain(FIT, FAMILY), "top": 2, **DRAWN}),
    (ic.plot_density, {"fit": FIT, "model": FAMILY, "mdl": None, "x": None, "prob": None, **DRAWN}),
    (ic.plot_divergence, {"q": Q, "p": Q, "log_form": False, **DRAWN}),
    (ic.plot_risk, {"study": STUDY, **DRAWN}),
    (ic.plot_context_tree, {"fit": TREE, "draw": 0, **DRAWN}),
]


def test_every_public_function_is_listed():
    others = {"bounds", "Model", "Problem", "Posterior", "SequenceModel", "Discretisation", "Unsupported"}
    public = {name for name in [*ic.__all__, *ic.bounds.__all__] if not name.endswith("Warning")} - others
    assert public <= {function.__name__ for function, _ in CALLS}


@pytest.mark.filterwarnings("ignore")
@settings(QUICK, max_examples=int(os.environ.get("INFOCOMP_EXAMPLES", "40")))
@pytest.mark.parametrize(
    ("function", "arguments"), CALLS, ids=[getattr(function, "__name__", "") for function, _ in CALLS]
)
@given(st.data(), JUNK)
def test_junk_gets_a_result_or_an_error_of_our_own(function, arguments, data, junk):
    try:
        function(**arguments | {data.draw(st.sampled_from(list(arguments))): junk})
    except (TypeError, ValueError, FileNotFoundError) as error:
        raised = traceback.extract_tb(error.__traceback__)[-1]
        assert Path(ic.__file__).parent in Path(raised.filename).parents, error  # noqa: PT017
        assert raised.line.startswith("raise"), error  # noqa: PT017
    finally:
        plt.close("all")
