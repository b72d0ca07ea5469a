"""The cheap route: its draws, when it is declined, and what a user sees on the way to the others."""

import gc
import time
import weakref

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import infocomp as ic
from infocomp.core import run as running
from infocomp.core.run import Run
from infocomp.core.solve import refit
from infocomp.numerics.defensive import Defensive
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.montecarlo import mcse
from infocomp.samplers import nuts, routes
from tests.calibration.suite import CASES
from tests.samplers import test_samplers as by_hand
from tests.truth import QUIET, SEED, Regression

TRUTH = Regression.simulated(400, 3)


@pytest.fixture(scope="module")
def model():
    return ic.compile(TRUTH.model(), quiet=True)


def test_the_proposal_has_the_density_that_it_states():
    core = Gaussian(np.array([1.0, -2, 0]), np.array([[1.0, 0, 0], [2, 3, 0], [0, -1, 0.5]]))
    proposal, wide = Defensive(core, 0.3), stats.multivariate_t(core.mean, 4 * core.root @ core.root.T, df=8)
    x = proposal.sample(200_000, np.random.default_rng(SEED))
    ratios = np.exp(wide.logpdf(x) - proposal.log_density(x))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.03


@pytest.mark.parametrize("lam", [0.5, 2])
def test_the_tails_of_a_skewed_posterior(lam):
    with pm.Model():
        pm.Poisson("y", pm.Exponential("rate", 1), observed=[1, 0, 3])
        fit = ic.gibbs(lam=lam, draws=10_000, **QUIET)
    assert fit.attrs["sampler"] == "independence"
    ranks = stats.gamma(1 + 4 / lam, scale=1 / (1 + 3 / lam)).cdf(fit["posterior"]["rate"].values.ravel())
    for level in (0.002, 0.05, 0.5, 0.95, 0.998):
        below = 1.0 * (ranks < level)
        assert abs(below.mean() - level) < 4 * mcse(below, 4) < 0.04 * np.sqrt(level * (1 - level))


@pytest.mark.parametrize(
    "name", ["well_measured_groups with a neck", "curved ring", "hard_edge", "signs", "poisson_rates sparse 30"]
)
def test_it_is_declined_far_from_a_gaussian(name, monkeypatch):
    def next_route(*_):
        raise NotImplementedError

    monkeypatch.setattr(nuts, "sample_with_pilot", next_route)
    with pm.Model():
        CASES[name]()
        with pytest.raises(NotImplementedError):
            ic.gibbs(**QUIET)


def test_nuts_can_be_forced_and_arviz_draws_both(model):
    for sampler, taken in (("auto", "independence"), ("nuts", "nuts")):
        fit = ic.gibbs(model, sampler=sampler, **QUIET)
        assert fit.attrs["sampler"] == taken
        assert (
            abs(fit["complexity"]["log_z"] - TRUTH.complexity(1)["log_z"]) < 4 * fit["complexity"]["log_z_mcse"] < 0.02
        )
        assert az.ess(fit)["b"].min() > 2000
        for plot in (az.plot_energy, az.plot_trace, az.plot_pair, az.plot_rank):
            plot(fit, backend="matplotlib")
        plt.close("all")


def test_refits_start_from_a_neighbour_and_are_right(model, monkeypatch):
    problem, run = model.given(None), Run(rng=np.random.default_rng(SEED), progressbar=False)
    start = problem.gibbs(1.0, run)
    monkeypatch.setattr(routes, "sample_posterior", None)
    for lam, weights in ((1, problem.observations.resampled(run.rng)), (3, 1.0 * (np.arange(400) < 150))):
        found = refit(problem, lam, weights, run, start)
        exact = ic.gibbs(TRUTH.exact_class(), TRUTH.y, lam=lam, data_weights=weights)["complexity"]["loss"].item()
        assert found.notes["sampler"] == "independence"
        assert abs(found.log_lik.mean() + exact) < 4 * mcse(found.log_lik, 4) < 0.2 * lam


def test_chains_in_a_mode_without_mass_are_left_behind():
    """The likelihood's two peaks are made 200 nats apart by a prior that favours one of them."""
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 10, 1) ** 2, 0.5, observed=100.0)
        target = ic.compile(quiet=True).build.target
    run = by_hand.run(chains=8)
    sample = nuts.assess_and_retry(nuts.sample_with_pilot(target, 1.0, np.array([[-10.0], [10.0]]), run), run)
    assert not sample.doubts
    assert sample.log_z[0] == pytest.approx(stats.norm.logpdf(0) - np.log(20), abs=0.01)


def test_a_stage_shows_its_name_while_nothing_finishes(monkeypatch, capsys):
    monkeypatch.setattr(running, "BAR_DELAY", 0.01)
    with Run().progress("A stage"):
        time.sleep(0.5)
    with Run(progressbar=False).progress("A quiet one"):
        time.sleep(0.05)
    assert "A stage" in (shown := capsys.readouterr().err)
    assert "quiet" not in shown


def test_a_refit_says_why_it_anneals(monkeypatch):
    stages, progress = [], Run.progress

    def noted(run, stage, total=None):
        stages.append(stage * run.progressbar)
        return progress(run, stage, total)

    monkeypatch.setattr(Run, "progress", noted)
    with pm.Model():
        pm.Normal("y", pm.Normal("x") ** 2, 0.1, observed=np.full(5, 4.0))
        ic.select_lambda(method="loo", lam=[1], random_seed=SEED)
    assert any(stage.startswith(("SMC (The chains disagree", "SMC (A search")) for stage in stages)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_nothing_holds_a_model_after_its_fit(sampler):
    compiled = ic.compile(TRUTH.model(), quiet=True)
    fit = ic.gibbs(compiled, sampler=sampler, **QUIET)
    held = [weakref.ref(part) for part in (compiled.build, compiled.build.graph, compiled.source.model)]
    del compiled
    gc.collect()
    assert fit["complexity"]["reliable"]
    assert [reference() for reference in held] == [None] * 3


def test_no_chain_is_left_behind_in_a_wide_funnel(monkeypatch):
    """Chains at different heights of it differ by hundreds of nats. The data say nothing, so all is non-centred."""
    with pm.Model():
        pm.Normal("y", pm.Normal("theta", 0, pm.HalfCauchy("tau", 1), shape=1000), 100, observed=np.zeros(1000))
        target = ic.compile(quiet=True).build.target
    monkeypatch.setattr(nuts, "rerun", lambda pilot, _: pilot)
    run = Run(rng=np.random.default_rng(SEED), progressbar=False)
    pilot = nuts.sample_with_pilot(target, 1.0, run.rng.uniform(-1, 1, (4, 1001)), run)
    assert len(pilot.points) == run.chains * (run.tune // 4)
    assert np.quantile(pilot.target.adapted(pilot.points)[0].c, 0.05) > 0.85
