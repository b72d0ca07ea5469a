"""The path along λ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import infocomp as ic
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.paths import Rungs
from infocomp.numerics.multistate import Ladder
from tests.truth import MEMBERS, PRIOR, QUIET, SEED, Regression, X, assert_close, assert_mean, normal_hierarchy

TRUTH = Regression.simulated(200, 9)
LAMS = np.geomspace(0.25, 1000, 20)


@pytest.fixture(scope="module")
def model():
    return ic.compile(TRUTH.model(), quiet=True)


@pytest.fixture(scope="module")
def path(model):
    return ic.path(model, lam=LAMS, **QUIET)


def along(truth, name):
    return np.array([truth.complexity(lam)[name] for lam in LAMS])


def check_path(path, truth):
    table = path["complexity"]
    assert_close(path, "log_z", along(truth, "log_z"), 0.04)
    assert_close(path, "kl", along(truth, "kl"), np.maximum(0.07, 0.002 * along(truth, "kl")))
    for name, scale in (("log_z", 1), ("kl", 1), ("loss", LAMS)):
        allowed = 0.1 if name == "log_z" else np.maximum(0.1, 0.005 * np.abs(along(truth, name) / scale))
        assert (np.abs(table[name].values - along(truth, name)) / scale < allowed).all()


def test_against_the_closed_form(path):
    check_path(path, TRUTH)


@pytest.mark.slow
def test_fifty_parameters():
    truth = Regression.simulated(500, 49)
    check_path(ic.path(truth.model(), lam=LAMS, **QUIET), truth)


def test_wbic_is_labelled_as_an_approximation(path):
    wbic = path["complexity"]["wbic"]
    assert wbic.attrs["kind"] == "approximation"
    lam = LAMS[3]
    expected = TRUTH.complexity(lam * np.log(200 / lam))["loss"] / lam
    assert abs(wbic[3] - expected) < 4 * path["complexity"]["wbic_mcse"][3] < 1.5
    assert np.isnan(wbic[-1])


def test_a_fit_between_the_rungs_from_a_saved_path(path, model, tmp_path):
    path.to_netcdf(tmp_path / "path.nc")
    reopened = xr.load_datatree(tmp_path / "path.nc")
    assert ic.summary(reopened).equals(ic.summary(path))
    fit = ic.at(reopened, 3.3, random_seed=0)
    assert_close(fit, "kl", TRUTH.complexity(3.3)["kl"], 0.07)
    assert_mean(fit, "b", TRUTH.posterior(3.3)[0], 0.01)
    assert fit["complexity"]["ess"] > 200
    assert az.rhat(fit)["b"].max() < 1.03
    assert ic.loo(ic.at(path, 3.3, model, random_seed=0)).elpd == pytest.approx(TRUTH.loo(3.3).sum(), abs=1.5)
    with pytest.raises(ValueError, match="outside the path's range"):
        ic.at(path, 0.1)
    with pytest.raises(ic.Unsupported, match=r"ic\.at"):
        ic.loo(path)


@pytest.mark.slow
def test_a_centred_hierarchy_from_data_to_prior():
    rng = np.random.default_rng(0)
    y, sigma = rng.normal(0, 3, 12), np.full(12, 0.5)
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=12)
        pm.Normal("y", theta, sigma, observed=y)
        path = ic.path(lam=LAMS[::2], **QUIET)
    assert_close(path, "log_z", [normal_hierarchy(y, sigma, lam) for lam in LAMS[::2]], 0.05)


def test_an_improper_prior_still_has_a_path_of_losses():
    y = np.random.default_rng(0).normal(size=30)
    with pm.Model(), pytest.warns(ic.ReliabilityWarning, match="improper"):  # noqa: PT031
        pm.Normal("y", pm.Flat("mu"), observed=y)
        table = ic.path(lam=[1, 4], **QUIET)["complexity"]
    expected = 15 * np.log(2 * np.pi) + 15 * y.var() + np.array([1, 4]) / 2
    assert (np.abs(table["loss"] - expected) < 4 * table["loss_mcse"]).all()
    assert (table["loss_mcse"] < 0.1).all()
    assert np.isnan(table["log_z"]).all()


def test_exact_classes_give_the_same_path_in_closed_form():
    family = TRUTH.exact_class()
    path = ic.path(family, TRUTH.y, lam=LAMS)
    for name in ("log_z", "kl", "loss", "objective"):
        np.testing.assert_allclose(path["complexity"][name], along(TRUTH, name), rtol=1e-9)
    assert float(ic.at(path, 3.3, family)["complexity"]["kl"]) == pytest.approx(TRUTH.complexity(3.3)["kl"])
    listed = ic.at(ic.path(ic.Candidates(MEMBERS, PRIOR), X, lam=[1, 4]), 2)
    np.testing.assert_allclose(listed["weights"]["weight"], [0.4514444921, 0.2804057146, 0.2681497933])


def test_ctrl_c_keeps_the_finished_rungs(model, monkeypatch):
    from infocomp.samplers import routes

    real, calls = routes.cheaply, iter(range(100))

    def interrupted(*args, **options):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr(routes, "cheaply", interrupted)
    with pytest.warns(ic.ReliabilityWarning, match="interrupted"):
        path = ic.path(model, lam=LAMS, **QUIET)
    done = path["complexity"]["reliable"].values
    assert path["rungs"].sizes["rung:"] == 4
    assert 3 < done.sum() < 20
    np.testing.assert_allclose(path["complexity"]["log_z"][done], along(TRUTH, "log_z")[done], atol=0.1)
    assert np.isnan(path["complexity"]["log_z"][~done]).all()


def test_errors_stay_honest_where_the_control_variate_is_exact():
    y, lams = np.random.default_rng(1).normal(size=300), np.array([0.5, 1, 4, 64])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=y)
    variance = 1 / (1 + 300 / lams)
    loss = -stats.norm.logpdf(y[:, None], variance * y.sum() / lams).sum(axis=0) + 150 * variance
    assert_close(ic.path(model, lam=lams, **QUIET), "loss", loss, 0.02 * lams)


@pytest.mark.parametrize("mistake", [-30, -3, 3, 30])
def test_a_rung_with_a_wrong_evidence_spoils_no_reliable_number(mistake):
    """Exact draws of a standard normal prior in nine dimensions, with ℓ = −|x|²/2."""
    beta, rng = 4.0 ** np.arange(3, -3, -0.5), np.random.default_rng(SEED)
    log_lik = -rng.chisquare(9, (beta.size, 2000)) / (1 + beta[:, None]) / 2
    log_z = -4.5 * np.log1p(beta) + mistake * (np.arange(beta.size) == 1)
    doubts = [(Doubt(Kind.ESTIMATES_DISAGREE, "Wrong."),) * (k == 1) for k in range(beta.size)]
    rungs = Rungs(Ladder(beta, log_z, np.full(beta.size, 1e-3), log_lik, 0 * log_lik, 4), doubts, True, "smc")
    trusted = [row for b in np.geomspace(beta[0], beta[-1], 40) if not (row := rungs.complexity(1 / b)[0]).doubts]
    assert len(trusted) >= 10
    for row in trusted:
        assert abs(row.log_z.value + 4.5 * np.log1p(1 / row.lam)) < 5 * row.log_z.mcse + 0.01
