"""A fit is read with its own model, or refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from scipy import stats
from scipy.special import softmax

import infocomp as ic
from tests.truth import MEMBERS, QUIET, Regression, X

RNG = np.random.default_rng(0)
COVARIATE = RNG.normal(size=30)
Y = COVARIATE + RNG.standard_t(3, 30)
FEW = {"draws": 200, "chains": 2, **QUIET}
REFUSED = "not of this model"


def model(x=COVARIATE, y=Y, nu=3.0, sd=2.0, mean=lambda b, x: b * x, likelihood=pm.StudentT, **options):
    with pm.Model() as built:
        likelihood(
            "y", mu=mean(pm.Normal("b", 0, sd), x), sigma=pm.HalfNormal("sigma"), observed=y, **options or {"nu": nu}
        )
    return built


def normal(**arguments):
    return model(likelihood=pm.Normal, shape=len(arguments.get("y", Y)), **arguments)


@pytest.fixture(scope="module")
def fit():
    return ic.gibbs(model(), **FEW)


def cdf_at(fit, x):
    b, sigma = (fit["posterior"][name].values.reshape(-1, 1) for name in ("b", "sigma"))
    return stats.t(3, b * x, sigma).cdf(0.3).mean(axis=0)


def test_a_fit_is_never_scored_by_another_likelihood(fit):
    other = normal()
    fits, test = {"normal": ic.gibbs(other, **FEW), "t": fit}, normal(x=COVARIATE[:9], y=Y[:9])
    with pytest.raises(ValueError, match=REFUSED):
        ic.compare(fits, models=other, test_data=test)
    with pytest.raises(ValueError, match=REFUSED):
        ic.compare(fits, models={"normal": other, "t": model()}, test_data=test)
    for call in (
        lambda: ic.compare(fits, test_data=test),
        lambda: ic.predictive(fit),
        lambda: ic.compute_divergence(fit),
    ):
        with other, pytest.raises(ValueError, match=REFUSED):
            call()


@pytest.mark.parametrize("rows", [30, 7, 1])
@pytest.mark.parametrize(
    "change",
    [{"nu": 4.0}, {"nu": 30.0}, {"sd": 2.1}, {"mean": lambda b, x: b * pt.sqr(x)}, {"mean": lambda b, x: b * x + 1}],
)
def test_another_model_is_refused_on_any_rows(fit, change, rows):
    with pytest.raises(ValueError, match=REFUSED):
        ic.predictive(fit, model(COVARIATE[:rows], Y[:rows], **change))


@pytest.mark.parametrize("x", [COVARIATE[::-1], np.array([0.5, 2.0]), np.array([1.5]), np.arange(3), np.ones(4)])
def test_the_same_model_built_on_new_covariates_is_taken(fit, x):
    np.testing.assert_allclose(ic.predictive(fit, model(x, np.zeros(len(x)))).cdf(0.3), cdf_at(fit, x))
    with pytest.raises(ValueError, match="restore the data"):
        ic.loo(fit, model(x, np.zeros(len(x))))


def test_the_same_model_written_differently_is_taken(fit):
    rewritten = model(mean=lambda b, x: pt.dot(pm.Data("X", x[:, None]), pt.stack([b])))
    np.testing.assert_allclose(ic.predictive(fit, rewritten).cdf(0.3), cdf_at(fit, COVARIATE))


def test_a_covariate_of_another_name_is_no_new_rows():
    dose = model(mean=lambda b, x: b * pm.Data("dose", x))
    age = model(COVARIATE[::-1], mean=lambda b, x: b * pm.Data("age", x))
    fit = ic.gibbs(dose, **FEW)
    for given, test in ((age, {"age": [1.0], "y": [1.0]}), (dose, age)):
        with pytest.raises(ValueError, match="'age' in place of 'dose'"):
            ic.compare({"a": fit}, models=given, test_data=test)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (lambda a: a[:, None], lambda a: a[None, :]),
        (lambda a: pt.outer(a, a**2), lambda a: pt.outer(a, a**2).T),
        (lambda a: a.sum() * np.arange(3.0)[:, None], lambda a: a.sum() * np.arange(3.0)),
        (lambda a: a * 30, lambda a: (a * 30).astype("int64")),
    ],
    ids=["axis", "transpose", "constant", "rounding"],
)
@pytest.mark.slow
def test_the_same_numbers_in_other_places_are_another_model(own, other):
    def table(mean):
        with pm.Model() as built:
            pm.Normal("y", mean(pm.Normal("a", shape=3)), 5, observed=Y[:18].reshape(2, 3, 3))
        return built

    fit = ic.gibbs(table(own), **QUIET)
    assert ic.predictive(fit, table(own)).cdf(0).shape == (2, 3, 3)
    with pytest.raises(ValueError, match=REFUSED):
        ic.predictive(fit, table(other))


def test_a_copy_another_order_and_another_initial_value_are_the_same_model(fit):
    started = model()
    started.set_initval(started["b"], 1.0)
    with pm.Model() as reordered:
        sigma = pm.HalfNormal("sigma")
        pm.StudentT("y", 3.0, mu=pm.Normal("b", 0, 2.0) * COVARIATE, sigma=sigma, observed=Y)
    expected = ic.information_gain(fit, model())
    for same in (started, reordered, model().copy()):
        np.testing.assert_allclose(ic.predictive(fit, same).cdf(0.3), cdf_at(fit, COVARIATE))
        pd.testing.assert_frame_equal(ic.information_gain(fit, same), expected)


def test_black_boxes_of_one_name_are_told_apart():
    def boxed(function):
        op = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda b: np.asarray(function(b)))
        return ic.compile(model(mean=lambda b, x: op(b) * x), quiet=True)

    with pytest.warns(UserWarning, match="object mode"):
        own, other = boxed(np.tanh), boxed(np.sin)
    boxed_fit = ic.gibbs(own, **FEW)
    assert ic.loo(boxed_fit, own).elpd == ic.loo(boxed_fit).elpd
    with pytest.raises(ValueError, match=REFUSED):
        ic.predictive(boxed_fit, other)


def test_set_data_may_change_rows_and_nothing_else():
    with pm.Model() as held:
        mean = pm.Normal("b", 0, pm.Data("sd", 2.0)) * pm.Data("x", COVARIATE)
        pm.StudentT("y", pm.Data("nu", 3.0), mu=mean, sigma=pm.HalfNormal("sigma"), observed=pm.Data("response", Y))
        fit = ic.gibbs(**FEW)
        pm.set_data({"x": [0.5, 2.0]})
        np.testing.assert_allclose(ic.predictive(fit).cdf(0.3), cdf_at(fit, np.array([0.5, 2.0])))
        for name, old in (("sd", 2.0), ("nu", 3.0)):
            pm.set_data({name: 30.0})
            with pytest.raises(ValueError, match=f"pm.Data '{name}' has changed"):
                ic.compare({"a": fit}, models=held, test_data={"x": [1.0], "y": [1.0]})
            pm.set_data({name: old})


def test_a_net_follows_the_prior_of_its_model():
    grid = np.linspace(-3, 3, 13)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, pm.Data("sd", 5.0)), observed=Y[:3])
        net = ic.Net(pm.modelcontext(None), mu=grid)
        old = ic.gibbs(net)
        pm.set_data({"sd": 0.2})
    masses = np.diff(stats.norm(0, 0.2).cdf(np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]))
    expected = masses * stats.norm(grid).pdf(Y[:3, None]).prod(axis=0)
    np.testing.assert_allclose(ic.gibbs(net)["weights"]["weight"], expected / expected.sum(), atol=1e-12)
    with pytest.raises(ValueError, match=REFUSED):
        ic.predictive(old, net)


def test_one_changed_member_among_many_is_noticed():
    means = np.linspace(-2, 2, 5000)
    fit = ic.gibbs(ic.Candidates(stats.norm(means)), Y)
    with pytest.raises(ValueError, match=REFUSED):
        ic.predictive(fit, ic.Candidates(stats.norm(means + 0.01 * (np.arange(5000) == 1234))))
    as_list = ic.Candidates({"a": stats.norm(0), "b": stats.norm(1)})
    assert ic.predictive(ic.gibbs(as_list, Y), ic.Candidates(stats.norm([0, 1]))).pdf(0) > 0


def test_a_regression_on_new_rows_takes_the_fits_own_prior():
    truth = Regression.simulated(12, 2)
    truth = Regression(truth.X, truth.y / 100, mean=[0.1, 0], precision=0.01, shape=1.0, scale=1e-4)
    fit, new = ic.gibbs(truth.exact_class(), truth.y), RNG.normal(size=(4, 2))
    expected = truth.predictive(1, X=new).interval(0.9)
    for law in (
        ic.predictive(fit, ic.LinearRegression(new)),
        ic.predictive(fit, ic.LinearRegression(new, scale=1e-4)),
        ic.predictive(fit, data=new),
    ):
        np.testing.assert_allclose(law.interval(0.9), expected)
    for other in (ic.LinearRegression(new, scale=2.0), ic.LinearRegression(truth.X)):
        with pytest.raises(ValueError, match=REFUSED):
            ic.predictive(fit, other)


def test_new_rows_must_have_the_fits_columns():
    frame = pd.DataFrame({"one": 1.0, "x": COVARIATE})
    fit = ic.gibbs(ic.LinearRegression(frame), Y)
    expected = ic.predictive(fit).cdf(0)[:3]
    for rows in (frame[:3].assign(more=0)[["more", "x", "one"]], frame[:3].to_dict("list"), frame[:3].to_numpy()):
        np.testing.assert_allclose(ic.predictive(fit, data=rows).cdf(0), expected)
    with pytest.raises(ValueError, match="no column 'x'"):
        ic.predictive(fit, data=frame.rename(columns={"x": "z"}))


def test_a_regression_too_large_to_keep_still_predicts(monkeypatch):
    monkeypatch.setattr("infocomp.classes.regression.problem.DESIGN_LIMIT", 10)
    truth = Regression.simulated(12, 2)
    fit = ic.gibbs(truth.exact_class(), truth.y)
    np.testing.assert_allclose(ic.predictive(fit, data=truth.X).cdf(0), truth.predictive(1).cdf(0))
    with pytest.raises(ic.Unsupported, match="too large"):
        ic.predictive(fit)
    with pytest.raises(ValueError, match="X differs"):
        ic.information_gain(fit, Regression(truth.X * 2, truth.y).exact_class())


@pytest.mark.parametrize("alphabet", [["b", "a"], [(0, 1), (1, 0)], [1, "a"], [2.5, -1.0], [True, False], ["\0", "$"]])
def test_any_alphabet_is_rebuilt_after_saving(alphabet, tmp_path):
    data, family = [alphabet[i] for i in (0, 1, 0, 0, 1, 0)], ic.Simplex(alphabet, m=4)
    fit = ic.gibbs(family, data, random_seed=0)
    fit.to_netcdf(tmp_path / "fit.nc")
    p = np.arange(1, 4) / 4
    expected = 4 * np.log(softmax(3 * np.log(p) + 2 * np.log(1 - p)) @ p)
    expected += 2 * np.log(softmax(4 * np.log(p) + np.log(1 - p)) @ (1 - p))
    for given in (None, family):
        assert ic.loo(ic.load(tmp_path / "fit.nc"), given).elpd == pytest.approx(expected)


def test_a_subclass_is_not_rebuilt_as_its_parent():
    class Mine(ic.Candidates):
        name = "Mine"

    with pytest.raises(TypeError, match="model is needed"):
        ic.predictive(ic.gibbs(Mine(MEMBERS), X))
