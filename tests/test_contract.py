"""Every public function on every class: which pairs work, and what must not change their numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import infocomp as ic
from tests.benchmarks import survey
from tests.benchmarks.kinds import KINDS, SHAPE, SOURCE
from tests.test_package import examples

pytestmark = pytest.mark.filterwarnings("ignore::infocomp.ReliabilityWarning", "ignore::infocomp.SelectionWarning")
RNG = np.random.default_rng(0)
N = 24
DESIGN = np.c_[np.ones(N), RNG.normal(size=N)]
RESPONSE = DESIGN @ [0.5, 1] + RNG.normal(size=N)
FRAME = pd.DataFrame({"x": DESIGN[:, 1], "y": RESPONSE})
QUIET = {"random_seed": 0, "progressbar": False}
SMALL = {"draws": 150, "chains": 2, **QUIET}
DRAWN = {"backend": "none"}


@dataclass
class Case:
    """`make` builds the model, and each of `others` one with another likelihood or prior."""

    make: Callable[[], Any]
    others: list[Callable[[], Any]]
    data: Any
    test: Any
    truth: Any
    # The truth at the model's own rows.
    reference: Any = None
    new_rows: Any = None
    certificate: dict = field(default_factory=lambda: {"max_density": 9})
    rebuilt: bool = True


def sample_of(law, make, *others, holds=False, **rest):
    data = law.rvs(N, np.random.default_rng(1))
    return Case(make, list(others), None if holds else data, law.rvs(N, np.random.default_rng(2)), law, law, **rest)


def line(n, rng):
    X = np.c_[np.ones(n), rng.normal(size=n)]
    return X, stats.norm(X @ [0.5, 1])


def regression(make, *others, data=None, test, new_rows, **rest):
    return Case(make, list(others), data, test, line, stats.norm(DESIGN @ [0.5, 1]), new_rows, **rest)


def pymc_plain(sd=1.0, likelihood=pm.Normal):
    with pm.Model() as model:
        likelihood("x", pm.Normal("mu", 0, sd), 0.3, observed=SHAPE.rvs(N, np.random.default_rng(1)))
    return model


def pymc_regression(sd=1.0, link=lambda mean: mean):
    with pm.Model() as model:
        pm.Normal("y", link(pm.Data("X", DESIGN) @ pm.Normal("b", 0, sd, shape=2)), observed=RESPONSE)
    return model


def pymc_loss(width=1.0):
    with pm.Model() as model:
        ic.loss("fit", pm.math.log(pm.math.cosh((RESPONSE - pm.Normal("centre")) / width)), observed=RESPONSE)
    return model


def bambi(sd=1.0, family="gaussian"):
    priors = {name: bmb.Prior("Normal", mu=0, sigma=sd) for name in ("Intercept", "x")}
    return bmb.Model("y ~ x", FRAME, priors=priors | {"sigma": 1.0}, family=family, center_predictors=False)


@cache
def manuals_class():
    namespace = {}
    exec(examples(Path(__file__).parents[1] / "docs" / "extend.md"), namespace)
    return namespace["PoissonRate"]


def varied(make, *changes, **fixed):
    """The model, and then one for each change to its arguments."""
    return [partial(make, **fixed | change) for change in ({}, *changes)]


GRID = np.linspace(1, 4, 7)
MATRIX = stats.norm([[0], [1], [2]]).logpdf(RESPONSE)
LAWS = [stats.norm(), stats.t(4), stats.laplace()]
TENS = stats.rv_discrete(values=([10, 20, 30], [0.6, 0.3, 0.1]))()
UNIT = {"support": (0, 1)}
CASES = {
    "PyMC": sample_of(SHAPE, *varied(pymc_plain, {"sd": 2.0}, {"likelihood": pm.Laplace}), holds=True, rebuilt=False),
    "PyMC regression": regression(
        *varied(pymc_regression, {"sd": 2.0}, {"link": pm.math.tanh}),
        test={"X": DESIGN[:5], "y": RESPONSE[:5]},
        new_rows={"X": DESIGN[:5]},
        rebuilt=False,
    ),
    "PyMC loss": Case(
        pymc_loss, [lambda: pymc_loss(2.0)], None, RESPONSE, stats.norm(), stats.norm(), None,
        {"loss": "log", "loss_range": (0, 20)}, rebuilt=False,
    ),
    "Bambi": regression(*varied(bambi, {"sd": 2.0}), test=FRAME[:5], new_rows=FRAME[["x"]][:5], rebuilt=False),
    "Candidates": sample_of(
        stats.logistic(), *varied(ic.Candidates, {"members": LAWS[::-1]}, {"prior": [1, 1, 2]}, members=LAWS)
    ),
    "Candidates of a matrix": sample_of(
        stats.norm(),
        *varied(ic.Candidates.from_log_likelihood, {"matrix": MATRIX[::-1]}, {"prior": [1, 1, 2]}, matrix=MATRIX),
        holds=True,
        certificate={"loss": "log", "loss_range": (0, 30)},
    ),
    "Net": sample_of(SHAPE, *varied(lambda **grids: ic.Net(stats.beta, **grids), {"b": GRID + 1}, a=GRID, b=GRID)),
    "Net of a function": sample_of(
        stats.norm(),
        *varied(lambda df: ic.Net(lambda m: stats.make_distribution(stats.t)(df=df) + m, m=GRID - 2), {"df": 3}, df=9),
        rebuilt=False,
    ),
    "Net of PyMC": sample_of(
        SHAPE,
        *varied(lambda **kw: ic.Net(pymc_plain(**kw), mu=GRID / 5), {"sd": 2.0}, {"likelihood": pm.Laplace}),
        holds=True,
        rebuilt=False,
    ),
    "Countable": sample_of(
        stats.poisson(3),
        *varied(
            ic.Countable, {"prior": stats.geom(0.4)}, {"member": lambda j: stats.poisson(j / 2)},
            member=stats.poisson, prior=stats.geom(0.5), max_members=200,
        ),
        rebuilt=False,
    ),
    "Simplex": sample_of(TENS, *varied(ic.Simplex, {"m": 5}, {"parameters": "dirichlet"}, alphabet=[10, 20, 30], m=9)),
    "LinearRegression": regression(
        *varied(ic.LinearRegression, {"scale": 3}, {"precision": 1.0}, X=DESIGN, precision=0.1),
        data=RESPONSE,
        test=(DESIGN[:5], RESPONSE[:5]),
        new_rows=DESIGN[:5],
    ),
    "Histograms": sample_of(SHAPE, *varied(ic.Histograms, {"concentration": 2}, {"cells": 4}, cells=8, **UNIT)),
    "Histograms, equal": sample_of(SHAPE, *varied(ic.Histograms, {"code": "log-star"}, bins="equal", **UNIT)),
    "PiecewisePolynomials": sample_of(
        SHAPE, *varied(ic.PiecewisePolynomials, {"max_degree": 1}, max_degree=2, cells=4, **UNIT)
    ),
    "Histograms, two columns": sample_of(
        stats.multivariate_normal([0, 0]), *varied(ic.Histograms, {"scale": 2}, location=0, scale=1)
    ),
    "MarkovChains": sample_of(SOURCE, *varied(ic.MarkovChains, {"concentration": 2}, max_order=2, alphabet=2)),
    "ContextTrees": sample_of(SOURCE, *varied(ic.ContextTrees, {"stop": 0.9}, max_depth=2, alphabet=2)),
    "Union": sample_of(
        stats.bernoulli(1 / 3),
        *varied(
            lambda p, prior: ic.Union({"a": ic.Simplex(2), "b": ic.Net(stats.bernoulli, p=p)}, prior),
            {"p": [0.3, 0.6]}, {"prior": [1, 2]}, p=[0.3, 0.5], prior=None,
        ),
    ),
    "a user's": sample_of(
        stats.poisson(3), *varied(lambda shape: manuals_class()(shape), {"shape": 5}, shape=2), rebuilt=False
    ),
}  # fmt: skip


class Subject:
    """A model with its fits. `given` is what is passed beside a fit."""

    def __init__(self, case, model):
        self.case, self.model, self.given = case, model, model
        self.fit = ic.gibbs(model, case.data, lam=2, **SMALL)
        self.best = cache(lambda: ic.mdl(model, case.data, lam=2, **SMALL))
        self.path = cache(lambda: ic.path(model, case.data, lam=[1, 3], **SMALL))


def totals(fit):
    return ic.summary(fit)["value"]


def chosen(method, **options):
    def call(s):
        fit = ic.select_lambda(s.model, s.case.data, method=method, lam=[2], **options, **SMALL)
        ic.plot_selection(fit, **DRAWN)
        return fit["selection"]["criterion"]

    return call


def density(law, points):
    return (getattr(law, "logpdf", None) or law.logpmf)(points)


def predicted(s):
    law = ic.predictive(s.fit, s.given)
    return density(law, RESPONSE if s.case.new_rows is not None else s.case.test)


def at_new_rows(s):
    return ic.predictive(s.fit, s.given, data=DESIGN if s.case.new_rows is None else s.case.new_rows).cdf(0.5)


def panels(plot):
    return plot.viz["plot"].size


def study(s):
    found = ic.simulate(s.model, s.case.truth, n=[6, 12], lam=2, repeats=2, bound=False, **SMALL)
    ic.plot_risk(found, **DRAWN)
    return found["risk"]


# Calls that read a fit with its model. Each gives numbers.
READING = {
    "at": lambda s: totals(ic.at(s.path(), 2, s.given, random_seed=0)),
    "loo": lambda s: ic.loo(s.fit, s.given, max_refits=0).elpd_i,
    "loo of MDL": lambda s: ic.loo(s.best(), s.given).elpd_i,
    "compare": lambda s: ic.compare({"a": s.fit}, models=s.given, test_data=s.case.test)["score"],
    "predictive": predicted,
    "predictive at new rows": at_new_rows,
    "credible_band": lambda s: ic.credible_band(s.fit, s.given, [0.5, 1, 10]).to_array(),
    "compute_divergence": lambda s: totals(ic.compute_divergence(s.fit, s.given, reference=s.case.reference)),
    "information_gain": lambda s: ic.information_gain(s.fit, s.given)["kl"],
    "psense": lambda s: ic.psense(s.fit, s.given)[["prior", "likelihood"]],
    "certify": lambda s: ic.certify(s.fit, s.given, **s.case.certificate)["bound"],
    "held_out_divergence": lambda s: ic.held_out_divergence(s.fit, s.given, s.case.test),
    "plot_path": lambda s: panels(ic.plot_path(s.path(), s.given, **DRAWN)),
    "plot_density": lambda s: panels(ic.plot_density(s.fit, s.given, **DRAWN)),
}
# Calls that take a fit alone.
OF_FITS = {
    "summary": lambda s: totals(s.fit),
    "bayes_factor": lambda s: ic.bayes_factor(s.fit, s.fit)["log_bayes_factor"],
    "bin_edges": lambda s: ic.bin_edges(s.best()),
    "plot_complexity": lambda s: panels(ic.plot_complexity(s.path(), **DRAWN)),
    "plot_frontier": lambda s: panels(ic.plot_frontier(s.path(), **DRAWN)),
    "plot_code_lengths": lambda s: panels(ic.plot_code_lengths({"a": s.fit}, **DRAWN)),
    "plot_weights": lambda s: panels(ic.plot_weights(s.fit, **DRAWN)),
    "plot_context_tree": lambda s: panels(ic.plot_context_tree(s.fit, **DRAWN)),
}
# Calls that take a model.
SOLVING = {
    "gibbs": lambda s: totals(ic.gibbs(s.model, s.case.data, **SMALL)),
    "mdl": lambda s: totals(s.best()),
    "variational": lambda s: totals(ic.variational(s.model, s.case.data, **SMALL)),
    "path": lambda s: ic.summary(s.path())[["kl", "log_z"]],
    "select_lambda by safebayes": chosen("safebayes"),
    "select_lambda by loo": chosen("loo", max_refits=0),
    "select_lambda by coverage": chosen("coverage", bootstraps=20),
    "select_lambda by fisher": chosen("fisher"),
    "bounds.resolvability": lambda s: ic.bounds.resolvability(s.model, s.case.truth, n=12, lam=2),
    "bounds.risk": lambda s: ic.bounds.risk(s.model, s.case.truth, n=12)["bound"],
    "simulate": study,
}
CALLS = READING | OF_FITS | SOLVING

# The pairs that work (x), and those that are refused with a reason (.). The columns are the cases, in their order:
# A PyMC; B PyMC regression; C PyMC loss; D Bambi; E Candidates; F Candidates of a matrix; G Net; H Net of a function;
# I Net of PyMC; J Countable; K Simplex; L LinearRegression; M Histograms; N Histograms, equal;
# O PiecewisePolynomials; P Histograms, two columns; Q MarkovChains; R ContextTrees; S Union; T a user's
TABLE = """
                            A B C D E F G H I J K L M N O P Q R S T
at                          x x x x x x x x x x x x x x x x x x x x
loo                         x x x x x x x x x x x x x x x x x x x x
loo of MDL                  x x x x x x x x x x x x x x x x x x x .
compare                     x x . x x . x x x x x x x x x x x x x x
predictive                  x x . x x . x x x x x x x x x x x x x x
predictive at new rows      . x . x . . . . . . . x . . . . . . . .
credible_band               x . . . x . x x x x x . x x x . . . x x
compute_divergence          x x . x x . x x x x x x x x x x x x x x
information_gain            x x x x x x x x x x x x x x x x x x x x
psense                      x x x x x x x x x x x x . . . . . . . .
certify                     x x x x x x x x x x x x x x x x . . x x
held_out_divergence         x . . . x . x x x x x . x x x x . . x x
plot_path                   x x x x x x x x x x x x x x x x x x x x
plot_density                x . . . x . x x x x x . x x x . . . x x
summary                     x x x x x x x x x x x x x x x x x x x x
bayes_factor                x x x x x x x x x x x x x x x x x x x x
bin_edges                   . . . . . . . . . . . . x x x . . . . .
plot_complexity             x x x x x x x x x x x x x x x x x x x x
plot_frontier               x x x x x x x x x x x x x x x x x x x x
plot_code_lengths           x x x x x x x x x x x x x x x x x x x x
plot_weights                . . . . x x x x x x . x . x . . x . x .
plot_context_tree           . . . . . . . . . . . . . . . . . x . .
gibbs                       x x x x x x x x x x x x x x x x x x x x
mdl                         x x x x x x x x x x x x x x x x x x x .
variational                 x x x x . . . . . . . . . . . . . . . .
path                        x x x x x x x x x x x x x x x x x x x x
select_lambda by safebayes  x x x x x x x x x x x x x x x x x x x x
select_lambda by loo        x x . x x x x x x x x x x x x x x x x x
select_lambda by coverage   x x x x . . x x x . x x . . . . . . . x
select_lambda by fisher     x x x x . . . . . . . x . . . . . . . .
bounds.resolvability        x x . . x . x x x x x x x x x x x x x x
bounds.risk                 x x . . x . x x x x x x x x x x x x x x
simulate                    x x . . x . x x x x x x x x x x x x x x
"""
WORKS = {row[:28].strip(): dict(zip(CASES, row[28:].split(), strict=True)) for row in TABLE.splitlines()[2:]}


def outcome(call, subject):
    """A call's numbers, or None if it says why it has no meaning here."""
    try:
        return np.ravel(np.asarray(CALLS[call](subject), dtype=float))
    except ic.Unsupported:
        return None
    finally:
        plt.close("all")


@cache
def bare(name):
    """A class's subject, and the outcome of every call on it."""
    model = CASES[name].make()
    subject = Subject(CASES[name], model if isinstance(model, ic.Model) else ic.compile(model, quiet=True))
    return subject, {call: outcome(call, subject) for call in CALLS}


def assert_same(name, subject, calls, rtol=1e-7):
    for call in calls:
        expected, found = bare(name)[1][call], outcome(call, subject)
        assert (found is None) == (expected is None), call
        if expected is not None:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-9, err_msg=call)


def test_the_table_and_the_survey_have_every_public_function_and_class():
    functions = {name for name in ic.__all__ if name.islower()} - {"bounds", "compile", "loss", "integer_code_length"}
    # These take distributions, tables or files, and are called by the rows that make those.
    indirect = {"load", "rho_divergence", "plot_divergence", "plot_information_gain", "plot_risk", "plot_selection"}
    assert functions - {call.split()[0] for call in CALLS} == indirect
    assert functions <= {row.split(",")[0] for row in survey.calls(KINDS["Net"](9, np.random.default_rng(0)), 9)}
    classes = {
        name for name in ic.__all__ if isinstance(kind := getattr(ic, name), type) and issubclass(kind, ic.Model)
    }
    assert classes - CASES.keys() == {"Model"}


@pytest.mark.parametrize("name", CASES)
def test_which_pairs_work(name):
    found = bare(name)[1]
    assert {call: "." if values is None else "x" for call, values in found.items()} == {
        call: row[name] for call, row in WORKS.items()
    }
    # A table of bounds may be without one that applies.
    assert {call for call, values in found.items() if values is not None and np.isnan(values).all()} <= {"bounds.risk"}


@pytest.mark.parametrize("name", CASES)
def test_a_union_of_one_gives_what_its_member_gives(name):
    subject = bare(name)[0]
    # A union has weights of its own. It is Gibbs inside a PyMC model, and solves it again between the values of a path.
    apart = {"plot_weights"} | (
        {"mdl", "loo of MDL", "variational", "at", "plot_path"} if hasattr(subject.model, "swapper") else set()
    )
    assert_same(name, Subject(subject.case, ic.Union({"a": subject.model})), CALLS.keys() - apart)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name not in ("PyMC", "PyMC regression", "PyMC loss", "Bambi")]
)
def test_a_union_of_two_copies_has_their_exact_numbers(name):
    subject = bare(name)[0]
    union = Subject(subject.case, ic.Union({"a": subject.model, "b": subject.case.make()}))
    calls = ["summary", "path", "at", "bounds.resolvability"]
    if name != "a user's":
        calls += ["compare", "predictive", "predictive at new rows"]
    if name in ("Candidates", "Net", "Net of PyMC", "Countable", "LinearRegression", "ContextTrees"):
        calls += ["loo", "select_lambda by loo", "select_lambda by safebayes", "certify"]
    assert_same(name, union, calls, rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_model_with_another_likelihood_or_prior_is_refused(name):
    subject, found = bare(name)
    strangers = [make() for make in subject.case.others]
    strangers = [one if isinstance(one, ic.Model) else ic.compile(one, quiet=True) for one in strangers]
    try:
        for stranger in [*strangers, ic.Simplex(7), ic.Union({"a": subject.model})]:
            subject.given = stranger
            for call in (call for call in READING if found[call] is not None):
                with pytest.raises(ValueError, match="not of this model"):
                    CALLS[call](subject)
    finally:
        subject.given = subject.model


@pytest.mark.parametrize("name", CASES)
def test_a_reopened_fit_gives_the_same(name, tmp_path):
    def reopened(fit, file):
        fit.to_netcdf(tmp_path / file)
        return ic.load(tmp_path / file)

    subject = bare(name)[0]
    again = object.__new__(Subject)
    again.case, again.fit = subject.case, reopened(subject.fit, "fit.nc")
    again.best, again.path = (
        cache(lambda: reopened(subject.best(), "mdl.nc")),
        cache(lambda: reopened(subject.path(), "path.nc")),
    )
    model = subject.case.make()
    again.given = model if isinstance(model, ic.Model) else ic.compile(model, quiet=True)
    assert_same(name, again, READING | OF_FITS)
    again.given = None
    if subject.case.rebuilt:
        assert_same(name, again, READING)
    else:
        with pytest.raises(TypeError, match="model is needed"):
            ic.predictive(again.fit)
