"""Whole-number weights give what the repeated rows give, and a row of weight 0 is as good as absent."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

import infocomp as ic

EXAMPLES = settings(max_examples=3, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
SEED = {"random_seed": 0}


def counts_and(kind):
    return lambda rng, n: (lambda rows: kind(), rng.poisson(6, n).astype(float))


def numbers_and(kind, columns=()):
    return lambda rng, n: (lambda rows: kind(), np.round(rng.normal(size=(n, *columns)), rng.choice([1, 12])))


def regression(**options):
    def make(rng, n):
        X = np.c_[np.ones(n), rng.normal(size=n)]
        return lambda rows: ic.LinearRegression(X[rows], **options), X.sum(axis=1) + rng.normal(size=n)

    return make


def matrix(rng, n):
    values = -rng.exponential(size=(4, n))
    return lambda rows: ic.Candidates.from_log_likelihood(values[:, rows]), None


def heaps(rng, n):
    steps = rng.choice([1, 50], 6 * n)
    return lambda rows: ic.PiecewisePolynomials(2), np.round(rng.uniform(1000, 2000, 6 * n) / steps) * steps


CLASSES = {
    "Candidates": counts_and(lambda: ic.Candidates(stats.poisson([4, 6, 9]))),
    "Net": numbers_and(lambda: ic.Net(stats.norm, loc=[-1, 0, 0.3], scale=[1, 2])),
    "Countable": counts_and(lambda: ic.Countable(stats.poisson, stats.geom(0.2))),
    "matrix": matrix,
    "Simplex": counts_and(ic.Simplex),
    "Dirichlet": counts_and(lambda: ic.Simplex(parameters="dirichlet")),
    "stated alphabet": counts_and(lambda: ic.Simplex(100, parameters="dirichlet")),
    "Union": counts_and(
        lambda: ic.Union({"a": ic.Net(stats.poisson, mu=[5, 7]), "b": ic.Simplex(parameters="dirichlet")})
    ),
    "regression": regression(),
    "nested regression": regression(nested=True, precision=0.5),
    "Histograms": numbers_and(ic.Histograms),
    "equal bins": numbers_and(lambda: ic.Histograms("equal")),
    "polynomials": numbers_and(lambda: ic.PiecewisePolynomials(1)),
    "heaps": heaps,
    "boxes": numbers_and(lambda: ic.PiecewisePolynomials(1), (2,)),
}
DENSITIES = ("Histograms", "equal bins", "polynomials", "heaps", "boxes")


def answers(model, x, weights, lam, few):
    """Every function's numbers, or the kind of its refusal. With `few`, not those that refit many times."""
    data = {"data": x, "data_weights": weights}
    fit, best = (estimator(model, lam=lam, draws=25, **data, **SEED) for estimator in (ic.gibbs, ic.mdl))

    def scores(found):
        return found.elpd, found.se, found.p, found.n_data_points, np.sort(found.elpd_i[found.elpd_i != 0]).tolist()

    def selected(method, **options):
        found = ic.select_lambda(model, method=method, lam=[1, 3], draws=50, **data, **SEED, **options)
        return found["selection"]["criterion"]

    def estimate():
        law = ic.predictive(fit, model)
        return ic.predictive(fit, data=[[1, 2]]).ppf(0.3) if law.shape else law.rvs(5, random_state=0)

    calls = {
        "gibbs": lambda: [*ic.summary(fit)["value"], fit["complexity"]["n"]],
        "mdl": lambda: ic.summary(best)["value"],
        "path": lambda: ic.path(model, lam=[1, 3], **data)["complexity"].dataset[["log_z", "wbic"]].to_array(),
        "predictive": estimate,
        "loo": lambda: np.hstack(scores(ic.loo(fit, model, max_refits=0))),
        "certify": lambda: ic.certify(fit, model, max_density=5)["bound"],
        "select by loo": lambda: selected("loo", max_refits=0),
    }
    if not few:
        both, target = {"gibbs": fit, "mdl": best}, "p[6]" if getattr(model, "alphabet", None) else None
        # Refits of a table serve all copies of a row at once, so only the sum of MDL's scores is the very same.
        cells = ("mdl", "score") if hasattr(model, "support") else (list(both), ["score", "score_se"])
        calls |= {
            "compare": lambda: ic.compare(both, models=model).loc[cells],
            "safebayes": lambda: selected("safebayes", order=1, loss="predictive"),
            "fisher": lambda: selected("fisher"),
            "coverage": lambda: selected("coverage", bootstraps=20, target=target),
        }
    found = {}
    for name, call in calls.items():
        try:
            found[name] = np.asarray(call(), dtype=float)
        except ic.Unsupported:
            found[name] = np.empty(0)
    return found


def check_against_rows(name, seed, lam, most, few):
    rng = np.random.default_rng(seed)
    make, x = CLASSES[name](rng, 24)
    counts = rng.integers(0, most + 1, 24 if x is None else len(x))
    counts[0] = 0
    if x is not None:
        x[0] = 77
    rows = np.repeat(np.arange(counts.size), counts)
    with warnings.catch_warnings(action="ignore"):
        table = answers(make(slice(None)), x, counts, lam, few)
        repeated = answers(make(rows), None if x is None else x[rows], None, lam, few)
    for function, expected in repeated.items():
        np.testing.assert_allclose(table[function], expected, rtol=1e-6, atol=1e-9, err_msg=function)


EXAMPLE = {"seed": st.integers(1, 10**6), "lam": st.sampled_from([1.0, 0.4, 2.5]), "most": st.sampled_from([5, 1])}


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "boxes"])
@EXAMPLES
@given(**EXAMPLE)
def test_counts_are_repeated_rows(name, seed, lam, most):
    check_against_rows(name, seed, lam, most, few=name in DENSITIES)


@pytest.mark.slow
@pytest.mark.parametrize("name", DENSITIES)
@EXAMPLES
@given(**EXAMPLE)
def test_also_where_densities_are_refitted(name, seed, lam, most):
    check_against_rows(name, seed, lam, most, few=False)


def test_a_frequency_table_in_a_pymc_model():
    rows = np.random.default_rng(0).poisson(3, 200)
    values, counts = np.unique(rows, return_counts=True)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.r_[values, 50])
    options = {"data_weights": np.r_[counts, 0], "progressbar": False, **SEED}
    model = ic.compile(model, quiet=True)
    fit = ic.gibbs(model, lam=2, **options)

    def exact(lam):
        rate = 1 + (rows.size - 1) / lam
        return stats.nbinom.logpmf(rows, 2 + (rows.sum() - rows) / lam, rate / (rate + 1))

    found = ic.loo(fit, model)
    assert (fit.attrs["weighting"], found.n_data_points, fit["complexity"]["n"]) == ("counts", 200, 200)
    assert found.elpd == pytest.approx(exact(2).sum(), abs=0.1)
    assert found.se == pytest.approx(np.sqrt(200 * exact(2).var(ddof=1)), rel=0.01)
    assert az.compare({"a": found, "b": found}, round_to="none")["elpd"].iloc[0] == pytest.approx(found.elpd)
    with pytest.warns(ic.SelectionWarning):
        curve = ic.select_lambda(model, method="loo", lam=[1, 30], **options)["selection"]
    expected = -np.array([exact(1).sum(), exact(30).sum()])
    assert (np.abs(curve["criterion"] - expected) < 4 * curve["criterion_mcse"]).all()
    assert curve["criterion_mcse"].max() < 0.5


def test_other_weights_belong_to_single_rows():
    x, weights = np.array([0, 1, 1, 2]), np.array([2.5, 1, 0.5, 3])
    fit = ic.gibbs(ic.Simplex(3, parameters="dirichlet"), x, data_weights=weights)
    left = np.bincount(x, weights)[x] - weights
    assert fit.attrs["weighting"] == "rows"
    np.testing.assert_allclose(ic.loo(fit).elpd_i, weights * np.log((1 + left) / (3 + weights.sum() - weights)))


def test_weights_that_sum_to_one_are_named():
    with pytest.warns(UserWarning, match="sum to 1"):
        ic.mdl(ic.Histograms(), np.arange(50.0), data_weights=np.full(50, 0.02))
