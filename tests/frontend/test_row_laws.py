"""Each row's predictive is that row's law, and new responses mean what the old ones did."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import infocomp as ic
from tests.truth import QUIET

X = np.linspace(0, 1, 6)
Y = np.array([0, 0.5, 1.2, 0.7, 2.0, 0])


def draws_and_law(model, **options):
    model = ic.compile(model, quiet=True)
    fit = ic.gibbs(model, **QUIET).isel(chain=[0], draw=slice(50))
    return fit["posterior"]["t"].values[0, :, None], ic.predictive(fit, model, **options)


def test_a_hurdle_whose_first_and_last_values_are_zero():
    with pm.Model() as model:
        pm.HurdleGamma("y", 0.6, 2, pm.LogNormal("t") + X, observed=Y)
    t, law = draws_and_law(model)
    assert law.shape == (6,)
    np.testing.assert_allclose(law.pdf(1.0), 0.6 * stats.gamma(2, 0, 1 / (t + X)).pdf(1).mean(axis=0))


def test_bounds_that_differ_only_beyond_the_data():
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Normal("t")), upper=3 + 9 * X, observed=Y)
    t, law = draws_and_law(model)
    np.testing.assert_allclose(law.sf(11.0), np.where(3 + 9 * X > 11, stats.norm(t).sf(11).mean(), 0), rtol=1e-6)


@pytest.mark.parametrize("name", ["Weibull", pytest.param("HalfCauchy", marks=pytest.mark.slow)])
def test_families_whose_parameters_pymc_does_not_broadcast(name):
    with pm.Model() as model:
        scale = pm.LogNormal("t") + pm.Data("x", X)
        getattr(pm, name)("y", *[2.0][: name == "Weibull"], scale, observed=Y + 0.1)
    t, law = draws_and_law(model, data={"x": X[:2]})
    truth = stats.weibull_min(2, 0, t + X[:2]) if name == "Weibull" else stats.halfcauchy(0, t + X[:2])
    np.testing.assert_allclose(law.sf(1.0), truth.sf(1).mean(axis=0))


def test_a_response_that_is_computed_from_data():
    with pm.Model() as model:
        pm.Normal("log_y", pm.Normal("t") * pm.Data("x", X), observed=pt.log(pm.Data("y", Y + 1)))
    model = ic.compile(model, quiet=True)
    fit, x, y = ic.gibbs(model, **QUIET), np.array([0.2, 0.9]), np.array([0.5, 3.0])
    t = fit["posterior"]["t"].values.reshape(-1, 1)
    expected = np.log(stats.norm(t * x).pdf(np.log(y)).mean(axis=0)).sum()
    for response in ({"y": y}, {"log_y": np.log(y)}):
        table = ic.compare({"fit": fit}, models=model, test_data={"x": x, **response})
        assert table["score"].item() == pytest.approx(expected)
    np.testing.assert_allclose(ic.predictive(fit, model, data={"x": x}).cdf(0), stats.norm(t * x).cdf(0).mean(axis=0))
