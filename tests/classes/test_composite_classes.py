"""Countable, Net and Union."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import infocomp as ic
from tests.truth import MEMBERS, QUIET, Regression, X, assert_close

COUNTS = np.random.default_rng(0).poisson(40, 30)


def numbers(fit):
    return ic.summary(fit)["value"]


@pytest.mark.parametrize("lam", [0.5, 1, 5])
def test_an_infinite_class_is_cut_off_within_its_certificate(lam):
    family, j = ic.Countable(stats.poisson, stats.geom(0.2)), np.arange(1, 5000)
    joint = stats.geom(0.2).logpmf(j) + stats.poisson.logpmf(COUNTS[:, None], j).sum(axis=0) / lam
    fit, best = ic.gibbs(family, COUNTS, lam=lam), ic.mdl(family, COUNTS, lam=lam)
    log_z = fit["complexity"]["log_z"]
    assert log_z.attrs["kind"] == "bound"
    assert -1e-12 <= logsumexp(joint) - log_z <= log_z.attrs["error_bound"] + 1e-12 < 2e-9
    assert best["weights"]["member"][best["posterior"]["member"].item()] == j[joint.argmax()]
    assert ic.predictive(fit, family).pmf(40) == pytest.approx(softmax(joint) @ stats.poisson.pmf(40, j))
    assert float(ic.path(family, COUNTS, lam=[lam])["complexity"]["kl"][0]) == pytest.approx(numbers(fit)["kl"])


def test_a_cut_that_cannot_be_certified_says_so():
    with pytest.warns(ic.ReliabilityWarning, match="Raise max_members"):
        fit = ic.gibbs(ic.Countable(stats.poisson, lambda j: 1 / (j * (j + 1)), max_members=30), COUNTS)
    j = np.arange(1, 999)
    full = logsumexp(stats.poisson.logpmf(COUNTS[:, None], j).sum(axis=0) - np.log(j * (j + 1)))
    assert 1 < full - numbers(fit)["log_z"] < fit["complexity"]["log_z"].attrs["error_bound"]
    with pytest.raises(ValueError, match="max_density"):
        ic.gibbs(ic.Countable(stats.norm), [0.3])
    with pytest.raises(ValueError, match="Kraft"):
        ic.gibbs(ic.Countable(stats.poisson, lambda j: 1 / j), COUNTS)


def test_a_net_over_a_family():
    x, loc, scale = np.random.default_rng(0).normal(size=20), np.linspace(-1, 1, 7), [0.5, 1, 2]
    expected = softmax([stats.norm.logpdf(x, m, s).sum() / 2 - np.log(s) for m in loc for s in scale])
    for family in (stats.norm, lambda loc, scale: stats.norm(loc, scale)):
        fit = ic.gibbs(ic.Net(family, prior=lambda loc, scale: 1 / scale, loc=loc, scale=scale), x, lam=2)
        np.testing.assert_allclose(fit["weights"]["weight"], expected)
    assert set(fit["posterior"]["loc"].values.ravel()) <= set(loc)
    with pytest.raises(ValueError, match="limit"):
        ic.Net(stats.norm, loc=range(10_000), scale=range(1, 10_000))


def test_a_net_over_a_pymc_model():
    with pm.Model() as coin:
        pm.Bernoulli("x", pm.Uniform("p"), observed=[1] * 15 + [0] * 5)
    coin = ic.compile(coin, quiet=True)
    for grid in ([0.25, 0.75], 2):
        assert numbers(ic.mdl(ic.Net(coin, p=grid)))["objective"] == pytest.approx(11.940, abs=5e-4)
    net = ic.Net(coin, p=2000)
    fit = ic.gibbs(net)
    assert numbers(fit)["objective"] == pytest.approx(12.693, abs=5e-4)
    assert ic.predictive(fit, net).pmf(1) == pytest.approx(16 / 22, abs=1e-5)
    truth = Regression.simulated(15, 1)
    with pm.Model() as child:
        variance = pm.InverseGamma("variance", 2, 1)
        pm.Normal("y", truth.X[:, 0] * pm.Normal("b", 0, variance**0.5), variance**0.5, observed=truth.y)
    fit = ic.gibbs(ic.Net(child, variance=300, b=np.linspace(-4, 4, 401)), lam=2)
    assert numbers(fit)["log_z"] == pytest.approx(truth.complexity(2)["log_z"], abs=0.005)


def test_a_union_of_lists_is_the_joined_list(tmp_path):
    union = ic.Union({"first": ic.Candidates(MEMBERS[:1]), "rest": ic.Candidates(MEMBERS[1:])})
    fit = ic.gibbs(union, X, lam=2, random_seed=0)
    np.testing.assert_allclose(numbers(fit)[["log_z", "kl"]], [-3.365921703, 0.004859637399])
    assert numbers(ic.mdl(union, X, lam=2))["objective"] == pytest.approx(8.322449115)
    weights = np.array([0.4514444921, 0.2804057146, 0.2681497933])
    fit.to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    np.testing.assert_allclose(ic.predictive(fit, union).pmf([0, 1, 2]), weights @ MEMBERS)
    assert ic.summary(ic.Union.part(fit, "first")).loc["kl", "value"] == 0
    divergence = ic.summary(ic.compute_divergence(fit, union, reference=MEMBERS[0])).loc["rho_divergence"]
    assert (
        abs(divergence["value"] - weights @ [ic.rho_divergence(MEMBERS[0], m) for m in MEMBERS])
        < 4 * divergence["mcse"]
        < 0.02
    )
    whole = ic.Candidates(MEMBERS, [2, 1, 1])
    assert ic.loo(fit, union).elpd == pytest.approx(ic.loo(ic.gibbs(whole, X, lam=2)).elpd)
    assert ic.loo(ic.mdl(union, X, lam=2), union).elpd == pytest.approx(ic.loo(ic.mdl(whole, X, lam=2)).elpd)
    assert float(ic.at(ic.path(union, X, lam=[1, 4]), 2, union)["complexity"]["kl"]) == pytest.approx(0.004859637399)
    chosen = ic.select_lambda(union, X, lam=[2], loss="predictive", random_seed=0)["selection"]
    assert chosen["criterion"].item() == pytest.approx(6.529342739, abs=1e-9)


def test_a_union_of_pymc_models():
    large = Regression.simulated(25, 2, seed=3)
    large.y = large.X[:, 0] + np.random.default_rng(0).normal(size=25)
    small = Regression(large.X[:, :1], large.y)
    union = ic.Union({"small": small.model(), "large": large.model()})
    exact = large.exact_class(nested=True, prior=[1, 1])
    for estimator in (ic.gibbs, ic.mdl):
        fit, expected = estimator(union, lam=2, **QUIET), estimator(exact, large.y, lam=2)
        for name in ("objective", "kl"):
            assert_close(fit, name, numbers(expected)[name], 0.02)
        np.testing.assert_allclose(fit["weights"]["weight"], expected["weights"]["weight"], atol=0.005)
        np.testing.assert_allclose(
            ic.predictive(fit, union).cdf(large.y), ic.predictive(expected, exact).cdf(large.y), atol=0.01
        )
    with pytest.raises(ValueError, match="different data"):
        ic.gibbs(ic.Union({"model": union.parts[0], "class": exact}), large.y + 1)
