"""A union of different members has what they have: against refits, and against the same class written as one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, QUIET, Q, Regression

pytestmark = pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
N = 9
DESIGN = np.random.default_rng(0).normal(size=(N, 3))
SOURCE = ic.MarkovSource([[0.8, 0.2], [0.4, 0.6]])
UNIONS = {
    "symbols": {
        "list": ic.Candidates(MEMBERS, PRIOR),
        "any": ic.Simplex(3, parameters="dirichlet"),
        "m": ic.Simplex(3, 5),
    },
    "lists": {"list": ic.Candidates(MEMBERS, PRIOR), "net": ic.Net(stats.binom, n=[2], p=[0.3, 0.6])},
    "regressions": {
        "one": ic.LinearRegression(DESIGN[:, :1], scale=2),
        "all": ic.LinearRegression(DESIGN, nested=True, precision=1),
    },
    "trees": {"short": ic.ContextTrees(1, alphabet=3), "long": ic.ContextTrees(3, alphabet=3, concentration=2)},
}


def score(name, fit, x, i):
    """Of observation i under a refit, by each member's own predictive."""
    if name == "trees":
        parts = [ic.predictive(ic.Union.part(fit, label)).log_probabilities(x)[i] for label in UNIONS[name]]
        parts = np.where(i < np.array([1, 3]), -np.log(3), parts)
        return np.log(fit["weights"]["weight"].values @ np.exp(parts))
    law = ic.predictive(fit)
    return (law.logpmf if law.discrete else law.logpdf)(x)[i]


@settings(deadline=None, derandomize=True, max_examples=3)
@given(st.integers(0, 2**32), st.floats(0.5, 4))
@pytest.mark.parametrize("name", UNIONS)
def test_closed_forms_equal_refits(name, seed, lam):
    union, rows = ic.Union(UNIONS[name], np.arange(len(UNIONS[name])) + 1), np.arange(N)
    x = np.random.default_rng(seed).integers(3, size=N)
    for estimator in (ic.gibbs, ic.mdl) if name != "trees" else (ic.gibbs,):
        refits = [estimator(union, x, lam=lam, data_weights=rows != i, draws=1) for i in rows]
        expected = [score(name, fit, x, i) for i, fit in enumerate(refits)]
        np.testing.assert_allclose(ic.loo(estimator(union, x, lam=lam, draws=1)).elpd_i, expected)
    if name != "symbols":
        refits = [ic.gibbs(union, x, lam=lam, data_weights=rows < i, draws=1) for i in rows]
        found = ic.select_lambda(union, x, lam=[lam], loss="predictive", order="given")["selection"]["criterion"]
        assert found.item() == pytest.approx(-sum(score(name, fit, x, i) for i, fit in enumerate(refits)))


@pytest.mark.parametrize("estimator", ["gibbs", "mdl"])
@pytest.mark.parametrize("lam", [0.7, 1, 2])
def test_the_bounds_of_a_union_of_lists_are_those_of_the_joined_list(estimator, lam):
    union = ic.Union({"first": ic.Candidates(MEMBERS[:1]), "rest": ic.Candidates(MEMBERS[1:])})
    found, expected = (
        ic.bounds.risk(model, Q, n=50, lam=lam, estimator=estimator) for model in (union, ic.Candidates(MEMBERS, PRIOR))
    )
    assert expected["applies"].any()
    np.testing.assert_allclose(found["bound"], expected["bound"])


def test_a_union_of_orders_is_the_class_of_chains():
    chains = ic.MarkovChains(2, alphabet=2)
    orders = {order: ic.MarkovChains(order, min_order=order, alphabet=2) for order in range(3)}
    # The class leaves a quarter of its prior to orders that it does not have.
    union, unused = ic.Union(orders, np.exp(chains.log_prior)), -np.log(3 / 4)
    found = ic.bounds.resolvability(union, SOURCE, n=200, lam=2)
    assert found == pytest.approx(ic.bounds.resolvability(chains, SOURCE, n=200, lam=2) - 2 * unused / 200)
    x = SOURCE.rvs(30, 0)
    law, expected = (ic.predictive(ic.gibbs(model, x)) for model in (union, chains))
    np.testing.assert_allclose(law.log_probabilities(x), expected.log_probabilities(x))
    drawn, p = law.rvs(20_000, 0), law.next_symbol([0, 1])[1]
    after = drawn[2:][(drawn[:-2] == 0) & (drawn[1:-1] == 1)]
    assert abs(after.mean() - p) < 4 * np.sqrt(p * (1 - p) / after.size) < 0.05


@pytest.mark.parametrize("symbols", [[10, 20, 30], ["x", "y", "z"]])
def test_the_held_out_divergence_reads_symbols_and_not_their_codes(symbols):
    x, test = np.random.default_rng(0).choice(symbols, (2, 3000), p=[0.8, 0.15, 0.05])
    coarse = ic.Simplex(symbols, m=3)
    expected = ic.held_out_divergence(ic.gibbs(coarse, x), coarse, test)
    truth = ic.rho_divergence([0.8, 0.15, 0.05], np.full(3, 1 / 3))
    assert expected["lower_bound"] < truth
    assert abs(expected["estimate"] - truth) < 4 * expected["se"] < 0.15
    union = ic.Union({"a": coarse, "b": ic.Simplex(symbols[::-1], m=3)})
    found = ic.held_out_divergence(ic.gibbs(union, x), union, test)
    assert abs(found["estimate"] - truth) < 4 * found["se"] < 0.15


def test_a_path_of_a_sampled_member_and_an_exact_one():
    truth, lams = Regression.simulated(20, 1), [1, 2]
    union = ic.Union({"sampled": truth.model(), "exact": truth.exact_class()})
    found = ic.path(union, truth.y, lam=lams, sampler="nuts", **QUIET)["complexity"]
    errors = found["log_z"].values - [truth.complexity(lam)["log_z"] for lam in lams]
    assert (abs(errors) < 4 * found["log_z_mcse"].values).all()
    assert found["log_z_mcse"].max() < 0.05


def test_a_density_is_refitted_beside_another_class():
    x, normal = np.random.default_rng(0).normal(size=12), stats.norm(0, 1)
    union = ic.Union({"bins": ic.Histograms(location=50, scale=1), "normal": ic.Candidates([normal])})
    assert ic.loo(ic.mdl(union, x), progressbar=False).elpd == pytest.approx(normal.logpdf(x).sum())
