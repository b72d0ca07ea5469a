"""Choosing λ."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, QUIET, SEED, Regression, X

pytestmark = pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
TRUTH = Regression.simulated(60, 3)
LAMS = [0.5, 1, 2, 4]


@pytest.fixture(scope="module")
def model():
    return ic.compile(TRUTH.model(), quiet=True)


@pytest.mark.parametrize(
    ("loss", "value"), [("r-log", 6.938928370), ("predictive", 6.529342739), ("i-log", 6.936154754)]
)
def test_reference_row(loss, value):
    fit = ic.select_lambda(ic.Candidates(MEMBERS, PRIOR), X, method="safebayes", lam=[2], loss=loss)
    assert fit["selection"]["criterion"].item() == pytest.approx(value)


@pytest.mark.parametrize(
    "options",
    [{"loss": "r-log"}, {"loss": "predictive"}, {"loss": "i-log", "skip": 5}, {"method": "loo"}, {"method": "fisher"}],
)
def test_a_pymc_model_agrees_with_the_closed_form(model, options):
    sampled = ic.select_lambda(model, lam=LAMS, **options, **QUIET)["selection"]
    exact = ic.select_lambda(TRUTH.exact_class(), TRUTH.y, lam=LAMS, **options)["selection"]
    assert (sampled["criterion_mcse"] < 1).all()
    assert (np.abs(sampled["criterion"] - exact["criterion"]) <= 4 * sampled["criterion_mcse"] + 1e-4).all()
    assert sampled.attrs["aim"] == ("coverage" if options.get("method") == "fisher" else "prediction")


def test_heavy_first_terms_under_a_vague_prior_are_left_out():
    y = np.random.default_rng(0).normal(size=60)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 100), pm.HalfCauchy("sigma", 25), observed=y)
        selection = ic.select_lambda(lam=[0.5, 1, 4], **QUIET)["selection"]
    assert 0 < selection.attrs["left_out"] <= 31
    assert selection["chosen"] <= 1
    assert (selection["criterion_mcse"] < 1).all()


def test_sorted_data_are_shuffled():
    x = np.random.default_rng(0).normal(size=200)
    family = ic.Candidates(stats.norm(np.linspace(-3, 3, 61)))
    fit = ic.select_lambda(family, np.sort(x), order="auto", random_seed=0)
    assert fit["selection"].attrs["order"] == "1 shuffled"
    assert fit["selection"]["criterion"].min() == pytest.approx(
        ic.select_lambda(family, x)["selection"]["criterion"].min(), abs=5
    )
    assert (ic.select_lambda(family, x, order=4)["selection"]["criterion_mcse"] > 0).all()


def test_edge_flat_and_saving(tmp_path):
    with pytest.warns(ic.SelectionWarning, match="edge"):
        fit = ic.select_lambda(TRUTH.exact_class(), TRUTH.y, lam=[8, 16, 32])
    assert fit["selection"]["at_edge"]
    assert not fit["selection"]["flat"]
    assert fit["complexity"]["lam"] == fit["selection"]["chosen"] == 8
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_equal(fit, xr.load_datatree(tmp_path / "fit.nc"))
    with pytest.warns(ic.SelectionWarning, match="flat"):
        assert ic.select_lambda(ic.Candidates([MEMBERS[0]] * 2), X)["selection"]["flat"]


def test_ctrl_c_keeps_the_finished_values(monkeypatch):
    from infocomp.classes.regression.problem import RegressionProblem

    real = RegressionProblem.sequential

    def interrupted(self, lam, *args):
        if lam > 1:
            raise KeyboardInterrupt
        return real(self, lam, *args)

    monkeypatch.setattr(RegressionProblem, "sequential", interrupted)
    with pytest.warns(ic.ReliabilityWarning, match="interrupted after 2 of 4"):
        fit = ic.select_lambda(TRUTH.exact_class(), TRUTH.y, lam=LAMS)
    assert np.isfinite(fit["selection"]["criterion"]).values.tolist() == [True, True, False, False]


def wrong_model_regression(rng, wrong, n):
    X = np.c_[np.ones(n), rng.normal(size=(n, 50))]
    noise = rng.normal(0, np.sqrt(1 / 20 if wrong else 1 / 40), n)
    if wrong:
        easy = rng.random(n) < 0.5
        X[easy, 1:], noise[easy] = 0, 0
    return X, 0.1 * X[:, 1:5].sum(axis=1) + noise


@pytest.mark.parametrize("wrong", [True, False])
def test_the_regression_of_grunwald_and_van_ommen(wrong):
    rng, rows = np.random.default_rng(SEED), []
    for _ in range(30):
        X, y = wrong_model_regression(rng, wrong, 100)
        family = ic.LinearRegression(X, scale=1 / 40, nested=True)
        fits = [ic.gibbs(family, y, draws=250), ic.select_lambda(family, y, lam=2 ** (np.arange(25) / 3), draws=250)]
        errors = [
            fit["posterior"]["coefficients"].mean(("chain", "draw")).values - 0.1 * np.isin(range(51), range(1, 5))
            for fit in fits
        ]
        risks = [0.025 + e[0] ** 2 + (0.5 if wrong else 1) * e[1:] @ e[1:] for e in errors]
        rows.append(
            [
                1 / float(fits[1]["complexity"]["lam"]),
                *risks,
                *(int(fit["weights"]["weight"].argmax("member")) for fit in fits),
            ]
        )
    beta, bayes_risk, safe_risk, bayes_size, safe_size = np.median(rows, axis=0)
    if wrong:
        assert 0.2 <= beta <= 0.45
        assert bayes_risk == pytest.approx(0.083, rel=0.3)
        assert safe_risk == pytest.approx(0.032, rel=0.1)
        assert bayes_size >= 40
    else:
        assert beta >= 0.62
        assert [bayes_risk, safe_risk] == pytest.approx([0.0265, 0.0265], rel=0.03)
        assert bayes_size == 4
    assert safe_size == 4


def heteroscedastic(rng, n=200):
    x = rng.normal(size=n)
    return ic.LinearRegression(np.c_[np.ones(n), x], precision=1e-3), x + np.abs(x) * rng.normal(size=n)


def test_coverage_finds_the_sandwich_ratio_on_any_executor():
    family, y = heteroscedastic(np.random.default_rng(0), 1000)
    x, residual = family.X[:, 1], y - family.X @ np.linalg.lstsq(family.X, y)[0]
    options = {"method": "coverage", "target": "coefficients[1]", "random_seed": SEED}
    fit = ic.select_lambda(family, y, **options)
    assert float(fit["complexity"]["lam"]) == pytest.approx(
        np.mean(x**2 * residual**2) / x.var() / residual.var(), rel=0.4
    )
    curve = fit["selection"]["criterion"].values
    assert (np.diff(curve) >= 0).all()
    assert curve[0] < curve[curve.size // 2] < curve[-1]
    with ThreadPoolExecutor(2) as pool:
        xr.testing.assert_identical(ic.select_lambda(family, y, executor=pool, **options), fit)


@pytest.mark.slow
def test_calibrated_intervals_cover_where_bayes_fails():
    rng, hits = np.random.default_rng(SEED), []
    for _ in range(300):
        family, y = heteroscedastic(rng)
        chosen = ic.select_lambda(
            family, y, method="coverage", target="coefficients[1]", bootstraps=150, random_seed=rng
        )
        intervals = [
            np.quantile(f["posterior"]["coefficients"][..., 1], [0.025, 0.975]) for f in (ic.gibbs(family, y), chosen)
        ]
        hits.append([low < 1 < high for low, high in intervals])
    bayes, calibrated = np.mean(hits, axis=0)
    print(f"coverage: Bayes {bayes:.3f}, calibrated {calibrated:.3f}")
    assert bayes < 0.85
    assert 0.92 <= calibrated <= 0.98


@pytest.mark.slow
def test_methods_for_a_general_loss():
    y = np.random.default_rng(0).normal(size=400)
    with pm.Model():
        ic.loss("absolute", pt.abs(y - pm.Normal("median", 0, 10)) / 2, observed=y)
        kinked = ic.compile(quiet=True)
    # The median's variance is 1/(4f²n) and the posterior's is λ/(fn), so λ = 1/(4f).
    fit = ic.select_lambda(kinked, method="coverage", target="median", bootstraps=100, **QUIET)
    assert 0.4 < float(fit["complexity"]["lam"]) * 4 * stats.norm.pdf(0) < 2.5
    for method, cause in (("fisher", "kinked"), ("loo", "no predictive")):
        with pytest.raises(ic.Unsupported, match=cause):
            ic.select_lambda(kinked, method=method, **QUIET)
    with pm.Model():
        ic.loss("squared", (3 * y - pm.Normal("mean", 0, 10)) ** 2 / 2, observed=y)
        assert float(ic.select_lambda(method="fisher", **QUIET)["complexity"]["lam"]) == pytest.approx(
            9 * y.var(), rel=1e-4
        )


def test_loo_refits_an_influential_point():
    truth = Regression(np.r_[np.linspace(-1, 1, 14), 9.0][:, None], np.r_[np.linspace(-1, 1, 14), -6.0])
    model = ic.compile(truth.model(), quiet=True)
    fit = ic.gibbs(model, **QUIET)
    with pytest.warns(ic.ReliabilityWarning, match="Pareto k"):
        rough = ic.loo(fit)
    assert rough.warning
    exact = truth.loo(1)[-1]
    assert float(ic.loo(fit, model).elpd_i[-1]) == pytest.approx(exact, abs=0.05)


def test_safebayes_scores_the_second_half_even_if_every_loss_is_heavy_tailed():
    with pm.Model() as model:
        pm.Poisson("y", pm.LogNormal("rate", 0, 2), observed=[1, 0, 2, 1, 3, 0, 1, 2, 1, 1, 0, 2])
    selection = ic.select_lambda(model, lam=[1, 10_000], **QUIET)["selection"]
    assert selection.attrs["left_out"] <= 6
    assert selection["chosen"] == 1


def test_safebayes_leaves_nothing_out_under_a_light_tailed_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.random.default_rng(1).normal(size=300))
    assert ic.select_lambda(model, lam=[1, 64], random_seed=0, progressbar=False)["selection"].attrs["left_out"] <= 16


def test_results_do_not_depend_on_how_pointwise_values_are_cut(monkeypatch):
    truth = Regression.simulated(60, 2)
    model = ic.compile(truth.model(), quiet=True)

    def results():
        fit = ic.select_lambda(model, method="loo", lam=[2], **QUIET)
        score = ic.compare({"a": fit}, models=model, test_data=truth.model())["score"].item()
        bound = ic.certify(fit, model, loss="log", loss_range=(-9, 90))["bound"]
        curve = fit["selection"]
        return [
            curve["criterion"][0],
            curve["criterion_mcse"][0],
            ic.loo(fit.drop_nodes("pointwise"), model).elpd,
            score,
            bound,
        ]

    whole = results()
    monkeypatch.setattr("infocomp.frontend.posterior.BLOCK", 60 * 70)
    np.testing.assert_allclose(results(), whole, rtol=1e-9)
    assert abs(whole[0] + truth.loo(2).sum()) < 4 * whole[1] < 0.5
