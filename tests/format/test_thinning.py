"""A fit that has been thinned or cut, as a whole or in part, gives the right value or names the cause."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import infocomp as ic
from tests.truth import QUIET, Regression, assert_close, assert_mean

TRUTH = Regression.simulated(30, 1)
CUTS = [{"draw": slice(None, None, 5)}, {"draw": slice(700, None)}, {"chain": [2, 0]}]


@pytest.fixture(scope="module")
def model():
    return ic.compile(TRUTH.model(), quiet=True)


def only_posterior(fit, cut):
    fit = fit.copy()
    fit["posterior"] = fit["posterior"].to_dataset().isel(cut)
    return fit


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_cutting_the_posterior_alone_is_cutting_the_fit(model, cut):
    fit = ic.gibbs(model, lam=2, **QUIET)
    part, whole = only_posterior(fit, cut), fit.isel(cut)
    found = ic.loo(part)
    assert found.n_samples == part["posterior"]["variance"].size
    assert found.elpd == pytest.approx(TRUTH.loo(2).sum(), abs=0.5)
    assert found.p == ic.loo(whole).p == pytest.approx(ic.loo(fit).p, abs=0.4)
    for call in (ic.psense, ic.information_gain, lambda *both: ic.summary(ic.compute_divergence(*both))):
        pd.testing.assert_frame_equal(call(part, model), call(whole, model))


@pytest.mark.parametrize("cut", [{"draw": slice(None, None, 3)}, {"chain": [3]}], ids=str)
@pytest.mark.parametrize(
    "family",
    [ic.Histograms(), ic.Union({"a": ic.Histograms(), "b": ic.PiecewisePolynomials(1)})],
    ids=["bare", "union"],
)
def test_each_draw_keeps_its_own_density(family, cut):
    fit = ic.gibbs(family, TRUTH.y, lam=4, draws=12, random_seed=0)
    reference = ic.predictive(fit)
    expected = ic.compute_divergence(fit, reference=reference)["information"]["rho_divergence"].isel(cut)
    for thinned in (fit.isel(cut), only_posterior(fit, cut)):
        found = ic.compute_divergence(thinned, reference=reference)["information"]["rho_divergence"]
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_each_draw_keeps_its_own_tree():
    fit = ic.gibbs(ic.ContextTrees(3), "abaabbab" * 2, draws=20, chains=1, random_seed=0)
    expected = [ic.ContextTrees.contexts(fit, draw) for draw in range(1, 20, 3)]
    assert len(set(map(tuple, expected))) > 1
    thinned = fit.isel(draw=slice(1, None, 3))
    assert [ic.ContextTrees.contexts(thinned, draw) for draw in range(7)] == expected


def test_a_thinned_path(model):
    path = ic.path(model, lam=[1, 8], draws=1000, **QUIET)
    for step in (2, 7):
        fit = ic.at(path.isel(draw=slice(None, None, step)), 3, model, random_seed=0)
        assert fit["posterior"]["variance"].size == len(range(0, 4000, step))
        assert_close(fit, "kl", TRUTH.complexity(3)["kl"], 0.05)
        assert_mean(fit, "b", TRUTH.posterior(3)[0], 0.02)
        np.testing.assert_allclose(fit["pointwise"]["y"].sum("y_dim_0"), -fit["information"]["loss"])
    with pytest.raises(ValueError, match="lost some of its rungs"):
        ic.at(path.isel(chain=[0]), 3)


def test_what_cannot_be_matched_names_the_cause(model):
    fit = ic.gibbs(model, **QUIET)
    with pytest.raises(TypeError, match=r"az\.thin.*fit\.isel"):
        ic.loo(az.thin(fit, factor=2))
    short = fit.copy()
    short["pointwise"] = fit["pointwise"].to_dataset().isel(draw=slice(500))
    renumbered = fit.copy()
    renumbered["posterior"] = fit["posterior"].to_dataset().isel(draw=slice(500, None)).assign_coords(draw=range(500))
    for bad, cause in (
        (renumbered, "as if renumbered"),
        (short, "`pointwise` group lacks some draws"),
        (fit.isel(y_dim_0=slice(9)), "lost some observations"),
        (fit.isel(draw=slice(0)), "no draws left"),
    ):
        with pytest.raises(ValueError, match=cause):
            ic.loo(bad)
    with pytest.raises(ValueError, match="at least 25 draws"):
        ic.psense(fit.isel(draw=[0]), model)


def test_a_variable_that_the_user_added_has_no_prior(model):
    fit = ic.gibbs(model, **QUIET)
    more = fit.copy()
    more["posterior"] = fit["posterior"].to_dataset().assign(sd=lambda draws: draws["variance"] ** 0.5)
    pd.testing.assert_frame_equal(ic.information_gain(more, model), ic.information_gain(fit, model))
