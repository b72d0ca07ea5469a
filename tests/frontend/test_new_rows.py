"""Predictives at new covariates and for new groups, against the same sums over the fit's own draws."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import infocomp as ic
from tests.truth import QUIET, Regression

RNG = np.random.default_rng(0)
GROUP, X = np.repeat(np.arange(4), 10), RNG.normal(size=40)
Y = np.array([-2.0, 0, 1, 3])[GROUP] + X + RNG.normal(size=40)
FRAME = pd.DataFrame({"g": np.array(list("abcd"))[GROUP], "x": X, "y": Y, "count": RNG.poisson(2, 40), "n": 9})
FRAME["h"] = RNG.choice(list("uv"), 40)


def draws(fit, *names):
    return (fit["posterior"][name].values.reshape(4000, -1) for name in names)


def assert_new_group(law, column, means, tau, sigma):
    """Given a draw, a new group's response is normal with both variances. Each draw's own effect is Monte Carlo."""
    for y in (-3.0, 0.5, 4.0):
        expected = stats.norm(means, np.hypot(tau, sigma)).cdf(y)
        error = np.sqrt(np.mean(expected * (1 - expected)) / 4000)
        assert abs(law.cdf(y)[column] - expected.mean()) < 4 * error < 0.035


def hierarchy(centred, dims):
    with pm.Model(coords={"group": list("abcd"), "row": range(40)}) as model:
        mu, tau, size = pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 3), {"dims": "group"} if dims else {"shape": 4}
        if centred:
            effect = pm.Normal("effect", mu, tau, **size)
        else:
            effect = pm.Deterministic("effect", mu + tau * pm.Normal("z", **size))
        row = "row" if dims else None
        mean = effect[pm.Data("g", GROUP, dims=row)] + pm.Normal("b", initval=0.5) * pm.Data("x", X, dims=row)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y, dims=row)
    return model


@pytest.mark.parametrize(("centred", "dims"), [(True, True), (False, False)])
@pytest.mark.slow
def test_old_and_new_groups_of_a_pymc_model(centred, dims):
    source = hierarchy(centred, dims)
    model = ic.compile(source, quiet=True)
    fit = ic.gibbs(model, **QUIET)
    effect, b, sigma, mu, tau = draws(fit, "effect", "b", "sigma", "mu", "tau")
    rows = {"g": ["b", "new", "new", "other"] if dims else [1, 4, 4, 9], "x": [0.5, 2.0, 2.0, 2.0]}
    law = ic.predictive(fit, model, data=pd.DataFrame(rows).assign(unused=0))
    assert law.cdf(1.0)[0] == pytest.approx(stats.norm(effect[:, [1]] + 0.5 * b, sigma).cdf(1.0).mean())
    for column in (1, 3):
        assert_new_group(law, column, mu + 2 * b, tau, sigma)
    # Rows of one new group share its effect, and those of two do not.
    joint = law.rvs(20_000, random_state=0)
    assert np.var(joint[:, 1] - joint[:, 2]) == pytest.approx(2 * np.mean(sigma**2), rel=0.06)
    assert np.var(joint[:, 1] - joint[:, 3]) == pytest.approx(2 * np.mean(sigma**2 + tau**2), rel=0.15)
    score = ic.compare({"a": fit}, models=model, test_data=rows | {"y": np.ones(4)})["score"].item()
    assert score == pytest.approx(law.logpdf(1.0).sum())
    np.testing.assert_array_equal(source["g"].get_value(), GROUP)
    for bad, cause in (({"x": [1.0]}, "no new values for 'g'"), ({"g": [-1], "x": [1.0]}, "from 4 upwards")):
        with pytest.raises(ValueError, match=cause):
            ic.predictive(fit, model, data=bad)
    pm.set_data({"g": np.full(40, 7)}, model=source)
    with pytest.raises(ValueError, match="data="):
        ic.predictive(fit, model)


@pytest.mark.slow
def test_new_groups_with_covariates_of_their_own():
    with pm.Model():
        tau = pm.HalfNormal("tau")
        effect = pm.Normal("effect", pm.Normal("slope") * pm.Data("u", np.arange(4.0)), tau, shape=4)
        pm.Normal("y", effect[pm.Data("g", GROUP)], 1, observed=Y)
        fit = ic.gibbs(**QUIET)
        slope, tau = draws(fit, "slope", "tau")
        assert_new_group(ic.predictive(fit, data={"g": [0, 4], "u": [0, 1, 2, 3, -2]}), 1, -2 * slope, tau, 1)
        with pytest.raises(ValueError, match="per group"):
            ic.predictive(fit, data={"g": [0, 4]})


def test_numbers_that_may_be_labels_or_indices_are_refused():
    with pm.Model(coords={"school": [101, 102, 103, 104]}):
        pm.Normal("y", pm.Normal("effect", 0, 3, dims="school")[pm.Data("g", GROUP)], observed=Y)
        fit = ic.gibbs(**QUIET)
        (effect,) = draws(fit, "effect")
        for rows in (["102"], [1], [1, 1], pd.Categorical(["102", "102"])):
            below = ic.predictive(fit, data={"g": rows}).cdf(0)
            assert below.shape == (len(rows),)
            np.testing.assert_allclose(below, stats.norm(effect[:, 1]).cdf(0).mean())
        for rows, cause in (([102], "labels as strings"), ([10**9], "without gaps")):
            with pytest.raises(ValueError, match=cause):
                ic.predictive(fit, data={"g": rows})


@pytest.mark.slow
def test_labels_belong_to_the_axis_that_they_index():
    coords, other = {"g": list("abcd"), "h": list("dcba")}, np.arange(40) % 4
    with pm.Model(coords=coords):
        effect = pm.Normal("effect", 0, 3, dims=("g", "h"))
        pm.Normal("y", effect[pm.Data("i", GROUP), pm.Data("j", other)], observed=Y + 3 * other)
        fit = ic.gibbs(**QUIET)
        expected = stats.norm(fit["posterior"]["effect"].sel(g="b", h="a")).cdf(9).mean()
        assert ic.predictive(fit, data={"i": ["b"], "j": ["a"]}).cdf(9) == pytest.approx(expected)
    with pm.Model(coords=coords):
        pm.Normal("y", pm.Normal("effect", 0, 3, dims="g")[pm.Data("i", GROUP + 1) - 1], observed=Y)
        with pytest.raises(ValueError, match="labels cannot be matched"):
            ic.predictive(ic.gibbs(**QUIET), data={"i": ["b"]})


def penalised():
    effect = pm.Normal("effect", 0, 10, shape=4)
    pm.Potential("penalty", -(effect**2).sum())
    return effect


@pytest.mark.filterwarnings("ignore::infocomp.ReliabilityWarning")
@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        (lambda: pm.ZeroSumNormal("effect", 2, shape=4), "not independent"),
        (lambda: (z := pm.Normal("z", shape=4)) - z.mean(), "other rows or groups"),
        (lambda: pm.Flat("effect", shape=4), "no prior to draw"),
        (penalised, "no prior to draw"),
    ],
)
@pytest.mark.slow
def test_groups_without_a_prior_of_their_own_take_no_new_ones(effect, cause):
    with pm.Model() as model:
        pm.Normal("y", effect()[pm.Data("g", GROUP)], observed=Y)
        fit = ic.gibbs(potentials={p.name: "prior" for p in model.potentials}, **QUIET)
        assert ic.predictive(fit, data={"g": [3]}).cdf(1) == pytest.approx(ic.predictive(fit).cdf(1)[-1])
        with pytest.raises(ic.Unsupported, match=cause):
            ic.predictive(fit, data={"g": [4]})


@pytest.mark.parametrize("index", [[0, 1, 4, 2], [0, 9, 1, 2], [1, -5, 0, 2]])
def test_a_test_model_cannot_hold_unseen_groups(index):
    def model(index, y):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("effect", 0, 3, shape=4)[np.array(index)], observed=y)
        return built

    fit = ic.gibbs(model(GROUP, Y), **QUIET)
    with pytest.raises(ValueError, match="has not seen"):
        ic.compare({"a": fit}, models=model(GROUP, Y), test_data=model(index, np.zeros(4)))


@pytest.mark.parametrize("statistic", [lambda x: x - x.mean(), lambda x: x / x.std(), lambda x: x / x.sum()])
def test_rows_that_depend_on_each_other_take_no_new_ones(statistic):
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * statistic(pm.Data("x", X)), 2, observed=Y)
        with pytest.raises(ic.Unsupported, match="other rows"):
            ic.predictive(ic.gibbs(**QUIET), data=X[:3])


def test_several_observed_variables_in_a_model_with_a_name():
    with pm.Model(name="trial"):
        b, x = pm.Normal("b"), pm.Data("x", X)
        mediator = pm.Normal("m", b * x, observed=2 * X)
        pm.Normal("other", b * x + pm.Data("w", GROUP * 1.0), observed=Y)
        pm.Normal("y", pm.Normal("c") * mediator, 2, observed=Y)
        fit = ic.gibbs(**QUIET)
        (c,) = draws(fit, "trial::c")
        law = ic.predictive(fit, data={"x": [1.0, 1], "m": [0.0, 3]}, var_name="trial::y")
        np.testing.assert_allclose(law.cdf(1), stats.norm(c * [0, 3], 2).cdf(1).mean(axis=0))
        with pytest.raises(ValueError, match="observed variable 'trial::m'"):
            ic.predictive(fit, data={"x": [1.0, 1]}, var_name="trial::y")


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.slow
def test_an_imputed_response_is_named(rows):
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X), 2, observed=np.r_[np.nan, Y[1:]])
        with pytest.raises(ic.Unsupported, match="imputes"):
            ic.predictive(ic.gibbs(**QUIET), data={"x": X[:rows]})


def test_a_net_over_a_regression_scores_new_rows():
    grid = np.linspace(-2, 2, 9)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X), 3, observed=Y)
    fit = ic.gibbs(net := ic.Net(model, b=grid), random_seed=0)
    expected = np.log(fit["weights"]["weight"].values @ stats.norm(np.outer(grid, [1, -2]), 3).pdf([0, 1])).sum()
    table = ic.compare({"a": fit}, models=net, test_data={"x": [1.0, -2], "y": [0.0, 1]})
    assert table["score"].item() == pytest.approx(expected)


@pytest.mark.slow
def test_a_likelihood_that_scipy_lacks():
    with pm.Model():
        x = pm.Data("x", X)
        pm.ZeroInflatedPoisson("y", 0.8, pm.math.exp(pm.Normal("b") * x), observed=FRAME["count"], shape=x.shape)
        fit = ic.gibbs(**QUIET)
        law = ic.predictive(fit, data=[0.5, -1, 2])
        assert ic.predictive(fit, data=[2, 2]).rvs(3).shape == (3, 2)
        pm.set_data({"x": [0.5, -1, 2]})
        np.testing.assert_allclose(ic.predictive(fit).pmf(0), law.pmf(0))
    (b,) = draws(fit, "b")
    np.testing.assert_allclose(law.pmf(0), 0.2 + 0.8 * np.exp(-np.exp(b * [0.5, -1, 2])).mean(axis=0))


def test_old_and_new_groups_of_a_bambi_model():
    model = ic.compile(bmb.Model("y ~ x + (x | g)", FRAME), quiet=True)
    fit = ic.gibbs(model, **QUIET)
    a, b, sigma, level, slope, *taus = draws(fit, "Intercept", "x", "sigma", "1|g", "x|g", "1|g_sigma", "x|g_sigma")
    rows = pd.DataFrame({"g": ["b", "new", "new", "other"], "x": [0.5, 2.0, 2.0, 2.0]})
    law, tau = ic.predictive(fit, model, data=rows), np.hypot(taus[0], 2 * taus[1])
    assert law.cdf(1.0)[0] == pytest.approx(
        stats.norm(a + level[:, [1]] + 0.5 * (b + slope[:, [1]]), sigma).cdf(1).mean()
    )
    for column in (1, 3):
        assert_new_group(law, column, a + 2 * b, tau, sigma)
    joint = law.rvs(20_000, random_state=0)
    assert np.var(joint[:, 1] - joint[:, 2]) == pytest.approx(2 * np.mean(sigma**2), rel=0.06)
    assert np.var(joint[:, 1] - joint[:, 3]) == pytest.approx(2 * np.mean(sigma**2 + tau**2), rel=0.2)
    score = ic.compare({"a": fit}, models=model, test_data=rows.assign(y=1.0))["score"].item()
    assert score == pytest.approx(law.logpdf(1.0).sum())
    for held in (rows.convert_dtypes(), rows.astype(object), rows.astype({"g": "category"})):
        np.testing.assert_allclose(ic.predictive(fit, model, data=held).cdf(1), law.cdf(1))
    with pytest.raises(TypeError, match="'x' of the new rows must hold numbers"):
        ic.predictive(fit, model, data=rows.astype(str))
    with pytest.raises(ValueError, match="not of this model"):
        ic.predictive(fit, bmb.Model("y ~ x + (x | g)", FRAME.assign(x=X + 1)))


@pytest.mark.filterwarnings("ignore::infocomp.ReliabilityWarning")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + (h | g)", "zero_inflated_poisson"),
        ("count ~ 1 + offset(x) + (1 | g:h)", "negativebinomial"),
        ("h ~ x + (1 | g)", "categorical"),
        ("y ~ bs(x, df=4)", "t"),
        (bmb.Formula("y ~ scale(x) + h", "sigma ~ x"), "gaussian"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_bambis_new_rows_agree_with_the_model_on_old_ones(formula, family):
    model = ic.compile(bmb.Model(formula, FRAME, family=family), quiet=True)
    fit = ic.gibbs(model, draws=100, chains=2, sampler="nuts", **QUIET)
    ((name, own),) = fit["pointwise"].data_vars.items()
    expected = np.log(np.exp(own.values).mean(axis=(0, 1)))
    for rows in (slice(3, 4), slice(5, None, 7)):
        law = ic.predictive(fit, model, data=FRAME[rows].drop(columns=name))
        y = fit["observed_data"][name].values[rows]
        np.testing.assert_allclose((law.logpmf if law.discrete else law.logpdf)(y), expected[rows])
        assert law.rvs(3).shape == (3, y.size)
        assert (law.cdf(law.ppf(0.7)) >= 0.7 - 1e-9).all()


def test_a_binomial_takes_its_trials_from_the_new_rows():
    model = ic.compile(bmb.Model("p(count, n) ~ x", FRAME, family="binomial"), quiet=True)
    fit = ic.gibbs(model, **QUIET)
    a, b = draws(fit, "Intercept", "x")
    law = ic.predictive(fit, model, data={"x": [0.0, 1.0], "n": [3, 20]})
    np.testing.assert_allclose(law.pmf(2), stats.binom([3, 20], expit(a + b * [0, 1])).pmf(2).mean(axis=0))
    with pytest.raises(ValueError, match="number of trials"):
        ic.predictive(fit, model, data={"x": [0.0]})


@pytest.mark.slow
def test_a_union_of_regressions_of_every_kind():
    frame = FRAME[["x"]].assign(one=1.0)
    with pm.Model() as line:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X), 2, observed=Y)
    with pm.Model() as flat:
        pm.Normal("y", pm.Normal("mu"), 2.3, observed=Y)
    members = {
        "exact": ic.LinearRegression(frame, shape=2),
        "line": line,
        "flat": flat,
        "bambi": bmb.Model("y ~ x", FRAME),
    }
    union = ic.Union(members)
    fit, new = ic.gibbs(union, Y, lam=8, **QUIET), pd.DataFrame({"one": 1.0, "x": [0.5, -2]})
    (b,), (mu,) = draws(ic.Union.part(fit, "line"), "b"), draws(ic.Union.part(fit, "flat"), "mu")
    a, slope, sigma = draws(ic.Union.part(fit, "bambi"), "Intercept", "x", "sigma")
    each = [
        Regression(frame, Y).predictive(8, X=new[["x", "one"]].to_numpy()).cdf(1),
        *(
            stats.norm(*p).cdf(1).mean(axis=0)
            for p in ((b * [0.5, -2], 2), (mu * [1, 1], 2.3), (a + slope * [0.5, -2], sigma))
        ),
    ]
    assert fit["weights"]["weight"].min() > 0.01
    for rows in (new, new.to_dict("list"), dict.fromkeys(members, new)):
        np.testing.assert_allclose(ic.predictive(fit, union, data=rows).cdf(1), fit["weights"]["weight"].values @ each)
