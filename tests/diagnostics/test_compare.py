"""One table across estimators, models and λ."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, QUIET, Q, Regression, X

FAMILY = ic.Candidates(MEMBERS, PRIOR)
Z = np.random.default_rng(0).normal(size=400)


def test_one_estimator_at_one_lambda_is_ranked_by_its_objective():
    models = {
        "wide": ic.Net(stats.norm, loc=np.linspace(-9, 9, 181)),
        "tight": ic.Net(stats.norm, loc=np.linspace(-1, 1, 21)),
    }
    fits = {name: ic.gibbs(model, Z, lam=2) for name, model in models.items()}
    table = ic.compare(fits, units="bits")
    assert table.index.tolist() == ["tight", "wide"]
    assert set(table["ranked_by"]) == {"objective"}
    assert table.loc["wide", "diff"] == pytest.approx(2 * np.log2(181 / 21))
    np.testing.assert_allclose(table["weight"], softmax(-np.log([21, 181])))
    assert ic.bayes_factor(models["tight"], models["wide"], Z)["bayes_factor"] == pytest.approx(181 / 21)


def test_gibbs_against_mdl_and_across_lambda_is_ranked_by_prediction():
    fits = {
        "gibbs": ic.gibbs(FAMILY, X * 3, lam=2),
        "mdl": ic.mdl(FAMILY, X * 3, lam=2),
        "bayes": ic.gibbs(FAMILY, X * 3),
    }
    table = ic.compare(fits, models=FAMILY, reference=Q)
    arviz = az.compare({name: ic.loo(fit) for name, fit in fits.items()}, round_to="none")
    assert table.attrs["ranked_by"] == "loo"
    assert table.index.tolist() == arviz.index.tolist()
    np.testing.assert_allclose(table[["score", "diff_se"]], arviz[["elpd", "dse"]].astype(float), atol=1e-9)
    np.testing.assert_allclose(table["weight"], arviz["weight"].astype(float), atol=0.02)
    assert table.loc["mdl", "rho_divergence"] == pytest.approx(
        ic.rho_divergence(Q, MEMBERS[fits["mdl"]["posterior"]["member"].item()])
    )
    held_out = ic.compare(fits, models=FAMILY, test_data=[0, 0, 2])
    assert held_out.loc["gibbs", "score"] == pytest.approx(
        np.log(fits["gibbs"]["weights"]["weight"].values @ MEMBERS)[[0, 0, 2]].sum()
    )
    with pytest.raises(ValueError, match="different λ"):
        ic.compare(fits, by="objective")


def test_unlike_fits_are_refused():
    counts = np.random.default_rng(0).poisson(3, 50)
    masses = ic.gibbs(ic.Net(stats.poisson, mu=[2, 3]), counts)
    densities = ic.gibbs(ic.Net(stats.norm, loc=[2, 3]), counts)
    for first, second, cause in (
        (masses, ic.gibbs(ic.Net(stats.poisson, mu=[2, 3]), counts[::-1]), "different data"),
        (masses, densities, "different kinds"),
        (densities, ic.gibbs(ic.Histograms(), counts), "different resolutions"),
    ):
        with pytest.raises(ValueError, match=cause):
            ic.compare({"a": first, "b": second})
    assert len(ic.compare({"a": masses, "b": ic.gibbs(ic.Simplex(), counts)}, by="objective")) == 2


def test_mdl_densities_are_cross_validated_by_refits():
    model = ic.Histograms()
    fits = {"tempered": ic.gibbs(model, Z, lam=2, random_seed=0), "mdl": ic.mdl(model, Z, lam=2)}
    table = ic.compare(fits, models=model)
    pd.testing.assert_frame_equal(ic.compare(fits), table)
    new = ic.compare(fits, models=model, test_data=np.random.default_rng(1).normal(size=40_000))
    assert (np.abs(table["score"] - new["score"] / 100) < 3 * table["score_se"]).all()
    assert new.index[0] == "tempered"


@pytest.mark.slow
def test_pymc_models_on_held_out_rows_and_by_refits():
    truth, X = Regression.simulated(30, 2), np.random.default_rng(1).normal(size=(7, 2))
    y = truth.predictive(1, X=X).mean() + 0.5
    with pm.Model(coords={"row": range(30)}) as model:
        variance = pm.InverseGamma("variance", 2, 1)
        mean = pm.Data("X", truth.X, dims=("row", "column")) @ pm.Normal(
            "b", 0, variance**0.5, shape=2, initval=np.zeros(2)
        )
        pm.Normal("y", mean, variance**0.5, observed=truth.y, dims="row")
    compiled = ic.compile(model, quiet=True)
    fits = {"gibbs": ic.gibbs(compiled, lam=2, **QUIET), "mdl": ic.mdl(compiled, lam=2, **QUIET)}
    for test_data in ({"X": X, "y": y}, Regression(X, y).model()):
        table = ic.compare(fits, models=compiled, test_data=test_data)
        assert table.loc["gibbs", "score"] == pytest.approx(truth.predictive(2, X=X).logpdf(y).sum(), abs=0.08)
    assert model["X"].get_value().shape == (30, 2)

    def at_mode(i):
        mean, _, a, b = truth.posterior(2, 1.0 * (np.arange(30) != i))
        return stats.norm.logpdf(truth.y[i], truth.X[i] @ mean, np.sqrt(b / (a + 1)))

    assert ic.compare(fits, models=compiled).loc["mdl", "score"] == pytest.approx(
        sum(map(at_mode, range(30))), abs=1e-4
    )
    small = Regression(truth.X[:, :1], truth.y)
    factor = ic.bayes_factor(compiled, small.model(), **QUIET)
    assert (
        abs(factor["log_bayes_factor"] - truth.complexity(1)["log_z"] + small.complexity(1)["log_z"])
        < 4 * factor["mcse"]
        < 0.04
    )


def test_a_bambi_model_scores_many_rows_in_parts():
    import bambi as bmb

    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3030)}).assign(y=lambda f: f["x"] + rng.normal(size=3030))
    model, test = ic.compile(bmb.Model("y ~ x", frame[:30]), quiet=True), frame[30:]
    fit = ic.gibbs(model, draws=250, **QUIET)
    a, b, sigma = (fit["posterior"][name].values.reshape(-1, 1) for name in ("Intercept", "x", "sigma"))
    truth = np.log(stats.norm.pdf(test["y"], a + b * test["x"].values, sigma).mean(axis=0))
    assert ic.compare({"a": fit}, models=model, test_data=test)["score"].item() == pytest.approx(truth.sum())
    for bad, cause in ((test.assign(x=test["x"].mask(test.index == 40)), "'x'.*missing"), (test[["x"]], "column 'y'")):
        with pytest.raises(ValueError, match=cause):
            ic.compare({"a": fit}, models=model, test_data=bad)


def bambi_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    level = pd.Categorical.from_codes(np.digitize(x + rng.normal(size=60), [-0.5, 0.7]), ["w", "u", "v"], ordered=True)
    return pd.DataFrame(
        {"x": x, "y": x + rng.normal(size=60), "level": level, "word": level.astype(str)}
        | {"answer": np.where(level == "u", "yes", "no"), "status": rng.choice(["none", "right"], 60)}
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("word ~ x", "categorical"),
        ("level ~ 0 + x", "cumulative"),
        ("level ~ 0 + x", "sratio"),
        ("answer ~ x", "bernoulli"),
        ("answer[no] ~ x", "bernoulli"),
    ],
)
@pytest.mark.slow
def test_bambi_scores_labelled_responses_as_the_fit_does(formula, family):
    import bambi as bmb

    frame = bambi_rows()
    model = ic.compile(bmb.Model(formula, frame, family=family), quiet=True)
    fit = ic.gibbs(model, draws=200, **QUIET)
    (own,) = fit["pointwise"].data_vars.values()
    truth = np.log(np.exp(own.values).mean(axis=(0, 1)))
    for rows in ([0], np.flatnonzero(frame["word"] == "u"), np.flatnonzero(frame["word"] != "u")):
        score = ic.compare({"a": fit}, models=model, test_data=frame.iloc[rows])["score"].item()
        assert score == pytest.approx(truth[rows].sum())
    with pytest.raises(ValueError, match="new"):
        ic.compare({"a": fit}, models=model, test_data=frame[:2].assign(word="new", level="new", answer="new"))


@pytest.mark.parametrize("formula", ["censored(y, status) ~ x", "scale(y) ~ x"])
def test_a_likelihood_that_bambi_cannot_score_is_refused(formula):
    import bambi as bmb

    model = ic.compile(bmb.Model(formula, bambi_rows()), quiet=True)
    with pytest.raises(ic.Unsupported, match="censored"):
        ic.compare({"a": ic.gibbs(model, draws=200, **QUIET)}, models=model, test_data=bambi_rows()[:2])
