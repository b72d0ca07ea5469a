"""NumPy's evaluation of a graph, against PyMC's own log density, finite differences and compiled code."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import special, stats

import infocomp as ic
from infocomp.core.run import Run
from infocomp.frontend import targets
from infocomp.frontend.batches import elementwise, rules
from infocomp.numerics import series
from tests.truth import QUIET, SEED

MODELS = {}


def model(function):
    MODELS[function.__name__] = function
    return function


@model
def logistic(n, rng):
    pm.Bernoulli("y", logit_p=rng.normal(size=(n, 3)) @ pm.Normal("b", shape=3), observed=rng.integers(2, size=n))


@model
def groups(n, rng):
    effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=(4, 2))
    mean = effects[rng.integers(-4, 4, n), 0] + effects[:, 1][rng.integers(4, size=n)] * rng.random(n, "float32")
    pm.NegativeBinomial("y", mu=pt.exp(mean), alpha=pm.Exponential("alpha", 1), observed=rng.poisson(2, n))


@model
def categories(n, rng):
    logits = rng.normal(size=(n, 2)) @ pm.Normal("b", shape=6).reshape((3, 2)).T
    pm.Categorical("y", logit_p=logits, observed=rng.integers(3, size=n))


@model
def mixture(n, rng):
    means = pm.Normal("first") + pt.cumsum(pm.HalfNormal("gaps", shape=3))
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), means, 1.0, observed=rng.normal(size=n))


@model
def factors_and_a_second_variable(n, rng):
    product = pm.Normal("left", shape=(3, 2)) @ pm.Normal("right", shape=(2, 4))
    product = pt.set_subtensor(product[0, 1:], 0.5)
    pm.Laplace("table", pt.inc_subtensor(product[[0, 2, 2]], product[1]), 1.0, observed=rng.normal(size=(3, 4)))
    pm.StudentT("y", 4, mu=product.max() * rng.normal(size=n), observed=rng.normal(size=n))


def target_of(name, n):
    with pm.Model() as made:
        MODELS[name](n, np.random.default_rng(SEED))
    compiled = ic.compile(made, quiet=True)
    target = compiled.build.target
    assert target.density is target.uncompiled
    return compiled.build, target, target.origin + np.random.default_rng(SEED).normal(0, 0.5, (5, target.origin.size))


def assert_gradients(target, x):
    step = 1e-6 * np.random.default_rng(SEED).normal(size=x.shape)
    ahead, behind = (target.evaluate(x + sign * step).value(0.5) for sign in (1, -1))
    slopes = (target.evaluate(x).score(0.5) * step).sum(axis=1)
    np.testing.assert_allclose(slopes, (ahead - behind) / 2, rtol=1e-5, atol=1e-10)


@pytest.mark.parametrize("n", [7, 600])
@pytest.mark.parametrize("name", MODELS)
def test_values_gradients_and_rows(name, n):
    build, target, x = target_of(name, n)
    made, rng = build.terms.model, np.random.default_rng(SEED)
    own = build.graph.interpreted(
        [made.logp(), pt.concatenate([v.ravel() for v in made.logp(made.observed_RVs, sum=False)])]
    )
    totals, terms = map(np.array, zip(*map(own, x), strict=True))
    np.testing.assert_allclose(target.evaluate(x).value(1), totals, rtol=1e-7)
    np.testing.assert_allclose(target.pointwise(x), terms, rtol=1e-7)
    rows = rng.integers(target.n, size=4)
    np.testing.assert_allclose(target.pointwise(x, rows), terms[:, rows], rtol=1e-7)
    weights = rng.poisson(1, target.n) / 2
    for gradients in (True, False):
        np.testing.assert_allclose(target.weighted(weights).evaluate(x, gradients).log_lik, terms @ weights, rtol=1e-7)
    assert_gradients(target.weighted(weights).non_centred(0.7), x)


def test_a_loop_with_two_taps():
    y = np.random.default_rng(SEED).normal(size=12)
    with pm.Model():
        theta = pm.Normal("theta", shape=2)
        errors, doubled = pytensor.scan(
            lambda now, older, last, theta: (now - theta[0] * last - theta[1] * older, 2 * last),
            sequences=[pt.constant(y)],
            outputs_info=[{"initial": pt.zeros(2), "taps": [-2, -1]}, None],
            non_sequences=[theta],
            return_updates=False,
        )
        pm.Normal("y", errors + doubled, observed=y)
        target = ic.compile(quiet=True).build.target
    x = np.random.default_rng(SEED).normal(0, 0.5, (4, 2))
    past = [np.zeros(4), np.zeros(4)]
    for now in y:
        past.append(now - x[:, 0] * past[-1] - x[:, 1] * past[-2])
    means = np.transpose(past[2:]) + 2 * np.transpose(past[1:-1])
    assert target.density is target.uncompiled
    np.testing.assert_allclose(target.pointwise(x), stats.norm.logpdf(y, means))
    assert_gradients(target, x)


def test_rows_without_weight_are_not_computed(monkeypatch):
    sizes, softplus = [], elementwise._softplus
    monkeypatch.setitem(elementwise._OWN, pytensor.scalar.Softplus, lambda x: sizes.append(len(x)) or softplus(x))
    _, target, x = target_of("logistic", 2 * rules.LONG_AXIS)
    sizes.clear()
    target.weighted(1.0 * (np.arange(target.n) % 100 == 0)).evaluate(x, gradients=False)
    target.pointwise(x, [5, 3])
    assert sizes == [11, 2]


def test_a_fit_near_a_gaussian_compiles_nothing(monkeypatch):
    monkeypatch.setattr(targets, "compile_native", lambda *_: pytest.fail("It compiled."))
    with pm.Model():
        logistic(500, np.random.default_rng(SEED))
        pm.Deterministic("odds", pt.exp(pm.modelcontext(None)["b"]))
        fit = ic.gibbs(**QUIET)
    assert fit.attrs["sampler"] == "independence"
    np.testing.assert_allclose(fit["posterior"]["odds"], np.exp(fit["posterior"]["b"]))


def test_compiled_code_agrees():
    _, target, x = target_of("logistic", 600)
    x = np.r_[x, 300 * x]
    np.testing.assert_allclose(target.native(x, target.w), target.density(x, target.w), rtol=1e-10)


@pytest.mark.parametrize("name", ["logistic", *(pytest.param(name, marks=pytest.mark.slow) for name in [*MODELS][1:])])
def test_compiled_code_for_few_rows_agrees(name):
    _, target, x = target_of(name, 3000)
    weights = np.zeros(target.n)
    weights[[0, 17, 1000, -1]] = 1, 0.5, 3, 2
    target = target.weighted(weights).non_centred(0.7)
    compiled = target.compiled(Run(progressbar=False))
    assert compiled.density is target.compile_for_few_rows()
    np.testing.assert_allclose(compiled.evaluate(x).head, target.evaluate(x).head, rtol=1e-6, atol=1e-9)
    np.testing.assert_array_equal(compiled.pointwise(x), target.pointwise(x))
    assert not compiled.weighted(0 * weights).evaluate(x).log_lik.any()


def test_code_for_few_rows_computes_no_others():
    with pm.Model():
        mean = np.ones((3000, 2)) @ pm.Normal("b", shape=2)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.arange(3000.0))
        graph = ic.compile(quiet=True).build.graph
    head = graph.density(graph.terms.prior, graph.terms.tempered, few_rows=True)[0][0]
    varying = [v for v in ancestors([head]) if graph.x in ancestors([v])]
    assert len(varying) > 10
    assert not [v for v in varying if 3000 in getattr(v.type, "shape", ())]


def test_the_series():
    x = np.r_[np.linspace(-699, 699, 2001), np.linspace(-3, 3, 601)]
    np.testing.assert_allclose([series.quick_exp(v) for v in x], np.exp(x), rtol=1e-11)
    x = np.r_[x, -np.inf, np.inf, np.nan, -1e300, 1e300]
    np.testing.assert_allclose([series.softplus(v) for v in x], special.softplus(x), rtol=1e-11)
    np.testing.assert_allclose([series.sigmoid(v) for v in x], special.expit(x), rtol=1e-11)
