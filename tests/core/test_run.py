"""An option has its effect, or is refused."""

import threading

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import infocomp as ic
from tests.truth import MEMBERS, QUIET, Q, Regression, X

FAMILY = ic.Candidates(MEMBERS)
SAMPLE = np.random.default_rng(0).normal(size=3000)
CALLS = {
    "gibbs": lambda **options: ic.gibbs(FAMILY, X, **options),
    "mdl": lambda **options: ic.mdl(ic.Union({"a": FAMILY}), X, **options),
    "path": lambda **options: ic.path(FAMILY, X, **options),
    "at": lambda **options: ic.at(ic.path(FAMILY, X), 2, **options),
    "select_lambda": lambda **options: ic.select_lambda(FAMILY, X, lam=[1], **options),
    "loo": lambda **options: ic.loo(ic.mdl(ic.Simplex(), X), **options),
    "bayes_factor": lambda **options: ic.bayes_factor(FAMILY, FAMILY, X, **options),
    "simulate": lambda **options: ic.simulate(FAMILY, Q, n=5, **options),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("option", [{"sampler": "smc"}, {"tune": 100}, {"target_accept": 0.9}, {"var_names": ["nope"]}])
def test_an_option_that_would_be_ignored_is_refused(call, option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        CALLS[call](**option)


def test_options_of_another_method_or_estimator_are_refused():
    with pytest.raises(TypeError, match="bootstraps"):
        ic.select_lambda(FAMILY, X, method="loo", bootstraps=50)
    with pytest.raises(ValueError, match="var_name"):
        ic.predictive(ic.gibbs(FAMILY, X), var_name="y")
    with pm.Model():
        pm.Normal("x", pm.Normal("mu"), observed=X)
        model = ic.compile(quiet=True)
    with pytest.raises(ValueError, match="sampler="):
        ic.mdl(model, sampler="smc")
    with pytest.raises(ValueError, match="draws="):
        ic.at(ic.path(model, lam=[1, 2], **QUIET), 1.5, draws=9)


def test_var_names_hides_variables_that_the_fit_can_still_use():
    truth = Regression.simulated(20, 2)
    fit, whole = (ic.gibbs(truth.exact_class(), truth.y, var_names=names, **QUIET) for names in (["sigma"], None))
    assert list(fit["posterior"]) == ["sigma"]
    assert ic.summary(ic.compute_divergence(fit)).equals(ic.summary(ic.compute_divergence(whole)))


@pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda **options: ic.gibbs(ic.Net(stats.t, df=np.arange(1, 3000)), SAMPLE[:99], **options),
        lambda **options: ic.gibbs(ic.PiecewisePolynomials(), SAMPLE, **options),
        lambda **options: ic.path(ic.PiecewisePolynomials(), SAMPLE[:200], lam=[1], **options),
        lambda **options: ic.select_lambda(ic.Histograms(), SAMPLE, method="loo", lam=[1], max_refits=0, **options),
        lambda **options: ic.gibbs(Regression.simulated(300, 2).model(), **options),
    ],
)
@pytest.mark.filterwarnings("ignore::infocomp.ReliabilityWarning")
def test_one_core_starts_no_thread(call, monkeypatch):
    started, start = [], threading.Thread.start
    call(cores=2, **QUIET)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    call(cores=1, **QUIET)
    assert not started
    call(cores=2, **QUIET)
    assert started


def test_one_core_holds_blas_to_one_thread_and_lets_go():
    seen = []

    class Watched:
        def logpdf(self, x):
            seen.append({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})
            return stats.norm.logpdf(x)

    with threadpool_limits(2):
        ic.gibbs(ic.Candidates([Watched()]), SAMPLE[:5], cores=1)
        Watched().logpdf(0)
    assert (seen[0], seen[-1]) == ({1}, {2})
