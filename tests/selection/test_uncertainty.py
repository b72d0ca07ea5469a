"""The error and the range of a chosen λ, and the short cuts that the densities take."""

import numpy as np
import pytest
from scipy import stats

import infocomp as ic
from infocomp.core.run import Run
from infocomp.core.solve import left_out, redraw, refit
from tests.truth import SEED

pytestmark = pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
MEAN = ic.LinearRegression(np.ones((200, 1)), precision=0.01)
Y = np.random.default_rng(SEED).normal(size=200)


@pytest.mark.slow
def test_the_error_of_a_choice_by_coverage_is_its_spread_over_seeds():
    options = {"method": "coverage", "target": "coefficients[0]", "bootstraps": 100, "draws": 200}
    found = [ic.select_lambda(MEAN, Y, **options, random_seed=[SEED, seed])["selection"] for seed in range(12)]
    chosen, errors = np.array([[one["chosen"], one["chosen_mcse"]] for one in found]).T
    assert 0.5 < chosen.std(ddof=1) / np.sqrt(np.mean(errors**2)) < 1.7
    assert sum(one["chosen_low"] < 1 < one["chosen_high"] for one in found) >= 9


def test_flatness_is_judged_by_paired_errors():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 12))
    y, family, lams = X.sum(axis=1) + rng.normal(size=60), ic.LinearRegression(X, precision=1), [0.5, 1, 2]
    found = ic.select_lambda(family, y, method="loo", lam=lams)["selection"]
    terms = np.array([ic.loo(ic.gibbs(family, y, lam=lam)).elpd_i.values for lam in lams])
    differences = terms[found["criterion"].values.argmin()] - terms
    paired = np.sqrt(60) * differences.std(axis=1, ddof=1)
    np.testing.assert_allclose(found["difference_se"], paired)
    kept = np.array(lams)[differences.sum(axis=1) <= 2 * paired]
    assert differences.sum(axis=1)[np.isin(lams, kept)].max() > 0.5
    assert (found["chosen_low"], found["chosen_high"], found["chosen_mcse"]) == (kept[0], kept[-1], 0)
    assert found["flat"] == (kept.size == 3)


def test_the_range_by_fisher_is_that_of_a_variance():
    import pymc as pm

    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 100), 1, observed=2 * Y)
        found = ic.select_lambda(method="fisher", progressbar=False)["selection"]
    error = stats.sem((Y - Y.mean()) ** 2) / Y.var()
    expected = 4 * Y.var() * np.exp([-2 * error, 2 * error])
    np.testing.assert_allclose([found["chosen_low"], found["chosen_high"]], expected, rtol=0.01)


@pytest.mark.parametrize("lam", [0.5, 3])
def test_leaving_a_row_out_of_flat_boxes_equals_a_refit(lam):
    x = np.random.default_rng(SEED).normal(size=(30, 2)).cumsum(axis=1)
    problem, run = ic.Histograms(resolution=0).given(x, 1.0 + (np.arange(30) % 3 == 0)), Run().single()
    exact, rows = left_out(problem, lam, "gibbs"), np.arange(0, 30, 7)
    refits = [refit(problem, lam, problem.weights - (np.arange(30) == i), run) for i in rows]
    predicted = [one.predictive_terms([i])[0] for i, one in zip(rows, refits, strict=True)]
    np.testing.assert_allclose(exact.elpd[rows], predicted, atol=2e-3)
    np.testing.assert_allclose(exact.log_z[rows], [one.complexity.log_z.value for one in refits])
    np.testing.assert_allclose(exact.lppd, problem.gibbs(lam, run).predictive_terms(np.arange(30)), atol=2e-3)


@pytest.mark.parametrize("x", [Y, np.r_[Y.round(2), np.zeros(40)], Y.reshape(-1, 2)], ids=["line", "atom", "boxes"])
def test_draws_alone_are_those_of_the_whole_fit(x):
    problem = ic.PiecewisePolynomials().given(x)
    whole, alone = (
        solve(problem, 2.0, problem.point_weights, Run(50, rng=np.random.default_rng(SEED)))
        for solve in (refit, redraw)
    )
    np.testing.assert_allclose(alone.pointwise(), whole.pointwise())


def test_safebayes_from_few_refits_is_within_its_error_of_the_full_one():
    x, options = np.random.default_rng(SEED).normal(size=500), {"lam": [1, 4], "skip": 40, "random_seed": SEED}
    full, few, more = (
        ic.select_lambda(ic.Histograms(), x, max_refits=refits, **options)["selection"] for refits in (None, 8, 30)
    )
    for found, cap in ((few, 8), (more, 5)):
        errors = np.hypot(found["criterion_mcse"], full["criterion_mcse"])
        assert (abs(found["criterion"] - full["criterion"]) < 3 * errors).all()
        assert (errors < cap).all()
    assert (more["criterion_mcse"] < few["criterion_mcse"]).all()
    with pytest.raises(TypeError, match="max_refits"):
        ic.select_lambda(MEAN, Y, max_refits=8)


def test_a_choice_by_coverage_lies_where_its_curve_meets_the_level():
    found = ic.select_lambda(MEAN, 2 * Y, method="coverage", target="coefficients[0]", bootstraps=100, random_seed=SEED)
    table = found["selection"]
    assert np.interp(np.log(table["chosen"]), np.log(table["lam"]), table["criterion"]) == pytest.approx(
        0.95, abs=0.021
    )
    assert abs(table["chosen"] - 1) < 4 * table["chosen_mcse"] < 1.6
