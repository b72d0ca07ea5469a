"""Published evidences and posterior means. The data sets are not distributed, and these tests skip without them."""

import numpy as np
import pymc as pm
import pytest

import infocomp as ic
from tests.truth import QUIET, Regression, assert_close, assert_mean, reference_file


def assert_posteriordb(fit, posterior, name, parameter=None):
    table = reference_file("posteriordb_reference.csv")
    rows = table[
        table["posterior"].str.startswith(posterior) & (table["parameter"].str.split("[").str[0] == (parameter or name))
    ]
    assert_mean(
        fit,
        name,
        rows["mean"].to_numpy().squeeze(),
        rows["sd"].to_numpy().squeeze() / 20,
        rows["mcse_mean"].to_numpy().squeeze(),
    )


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("density", [-4.58454, -34.27362, -157.65628, -310.128286, -614.07519]),
        ("adjusted_density", [-4.48243, -33.29497, -153.31421, -301.704602, -597.52650]),
    ],
)
def test_radiata_pine(column, values):
    data = reference_file("radiata_pine.csv")
    truth = Regression(
        np.c_[np.ones(42), data[column] - data[column].mean()], data["strength"], [3000, 185], [0.06, 6], 3, 180000
    )
    model = ic.compile(truth.model(), quiet=True)
    for lam, value in zip([100, 10, 2, 1, 0.5], values, strict=True):
        assert_close(ic.gibbs(model, lam=lam, **QUIET), "log_z", value, 0.01, 1e-5)
        assert_close(ic.gibbs(truth.exact_class(), truth.y, lam=lam), "log_z", value, 1e-9, 1e-5)


@pytest.mark.slow
def test_turtles():
    data = reference_file("turtles.csv")

    def model(clutches):
        with pm.Model() as built:
            a = pm.Normal("a", 0, np.sqrt(10), shape=2)
            mean = a[0] + a[1] * data["x"].to_numpy()
            if clutches:
                # The odds of a uniform variable have density 1/(1 + s)².
                u = pm.Uniform("u")
                mean += pm.Normal("b", 0, pm.math.sqrt(u / (1 - u)), shape=31)[data["clutch"].to_numpy() - 1]
            pm.Bernoulli("y", pm.math.invprobit(mean), observed=data["y"])
        return built

    fits = [ic.gibbs(model(clutches), **QUIET) for clutches in (False, True)]
    assert_close(fits[0], "log_z", -156.47859, 0.01)
    assert_close(fits[1], "log_z", -156.71973, 0.02)
    factor = ic.bayes_factor(*fits)
    assert abs(factor["log_bayes_factor"] - np.log(1.2727)) < 4 * factor["mcse"]


def test_eight_schools_centred():
    data = reference_file("eight_schools.csv")
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, data["sigma"].to_numpy(), observed=data["y"])
        fit = ic.gibbs(**QUIET)
    assert_close(fit, "log_z", -31.311347, 0.02)
    for name in ("theta", "mu", "tau"):
        assert_posteriordb(fit, "eight_schools", name)


@pytest.mark.slow
def test_ark():
    y = reference_file("arK.csv")["y"].to_numpy()
    with pm.Model():
        mean = pm.Normal("alpha", 0, 10) + np.stack([y[5 - k : -k] for k in range(1, 6)], axis=1) @ pm.Normal(
            "beta", 0, 10, shape=5
        )
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[5:])
        fit = ic.gibbs(**QUIET)
    assert_close(fit, "log_z", 58.58759, 0.01)
    assert_posteriordb(fit, "arK", "beta")


@pytest.mark.slow
def test_ordered_mixture():
    y = reference_file("low_dim_gauss_mix.csv")["y"]
    with pm.Model():
        mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        theta = pm.Beta("theta", 5, 5)
        pm.NormalMixture("y", [theta, 1 - theta], mu, pm.HalfNormal("sigma", 2, shape=2), observed=y)
        fit = ic.gibbs(**QUIET)
    assert_close(fit, "log_z", -2114.9900, 0.02)
    for name in ("mu", "sigma", "theta"):
        assert_posteriordb(fit, "low_dim", name)


def test_kidiq():
    data = reference_file("kidiq.csv")
    with pm.Model():
        beta = pm.Flat("beta", shape=2)
        pm.Normal(
            "y", beta[0] + beta[1] * data["mom_iq"].to_numpy(), pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"]
        )
        with pytest.warns(ic.ReliabilityWarning, match="'beta' is improper"):
            fit = ic.gibbs(**QUIET)
    assert np.isnan(fit["complexity"]["kl"])
    for name in ("beta", "sigma"):
        assert_posteriordb(fit, "kidiq", name)


@pytest.mark.parametrize(
    "seeds", [range(1), pytest.param(range(1, 10), marks=pytest.mark.slow)], ids=["one", "nine more"]
)
@pytest.mark.parametrize(("components", "value"), [(2, -239.760), (3, -226.810)])
@pytest.mark.slow
def test_galaxies(components, value, seeds):
    y = reference_file("galaxies.csv")["velocity_corrected"] / 1000
    with pm.Model():
        means = pm.Normal("means", 20, 10, shape=components)
        variance = pm.InverseGamma("variance", 3, 20)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(components)), means, pm.math.sqrt(variance), observed=y)
        model = ic.compile(quiet=True)
    for seed in seeds:
        fit = ic.gibbs(model, random_seed=seed, progressbar=False)
        print(components, seed, float(fit["complexity"]["log_z"]) - value, float(fit["complexity"]["log_z_mcse"]))
        assert_close(fit, "log_z", value, 0.035, 0.006)
