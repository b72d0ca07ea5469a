"""Reported errors and verdicts are honest across the suite, and the draws pass simulation-based calibration."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import infocomp as ic
from tests.calibration.hidden import FAMILIES
from tests.calibration.suite import CASES
from tests.truth import SEED

LAMS = (0.25, 1, 10, 100)
HIDDEN_SEEDS = 10


def measure(name, verb, seeds=3):
    """Some seeds of `ic.gibbs` at each λ, or one `ic.path` through them all."""
    return measured(
        name, CASES[name], verb, [(lam, [SEED, seed, int(4 * lam)]) for lam in LAMS for seed in range(seeds)]
    )


def measure_hidden(case):
    """One member of a family, with sizes and data of its own: at λ = 1 and at another, or along a path."""
    name, seed = case
    make = partial(FAMILIES[name], np.random.default_rng([SEED, seed]))
    fits = [(lam, [SEED, seed]) for lam in (1, (0.5, 2, 10)[seed % 3])]
    return measured(f"{name} {seed}", make, "path" if seed == HIDDEN_SEEDS else "gibbs", fits)


def measured(name, make, verb, cases):
    with pm.Model() as model:
        truth = make()
    model, options = ic.compile(model, quiet=True), {"progressbar": False, "cores": 1}
    with warnings.catch_warnings(action="ignore", category=ic.ReliabilityWarning):
        if verb == "path":
            table = ic.summary(ic.path(model, lam=LAMS, random_seed=SEED, **options)).reset_index()
        else:
            fits = {i: ic.gibbs(model, lam=lam, random_seed=s, **options) for i, (lam, s) in enumerate(cases)}
            table = ic.summary(fits).assign(sampler=[fit.attrs["sampler"] for fit in fits.values()])
    exact = {lam: truth(lam) for lam in set(table["lam"])}
    return table.assign(model=name, error=table["log_z"] - table["lam"].map(exact), mcse=table["log_z_mcse"])


def judge(table):
    trusted, models = table[table["reliable"]], table.groupby("model")["reliable"].all()
    covered = (trusted["error"].abs() <= 2 * trusted["mcse"]).mean()
    wrong = trusted[trusted["error"].abs() > np.maximum(5 * trusted["mcse"], 0.1)]
    print(
        f"{len(models)} models, {len(table)} fits: {covered:.1%} within two errors, "
        f"{table['reliable'].mean():.1%} of fits reliable,"
    )
    print(
        f"{models.mean():.1%} of models always reliable, largest reliable error "
        f"{trusted['error'].abs().max():.3f}, {len(wrong)} wrong"
    )
    if "sampler" in table:
        print(
            trusted.assign(within=trusted["error"].abs() <= 2 * trusted["mcse"])
            .groupby("sampler")["within"]
            .agg(["size", "mean"])
        )
    print(table[~table["reliable"]].groupby(["model", "lam"])["reason"].first().to_string())
    assert covered >= 0.9
    assert models.mean() >= 0.9
    assert wrong.empty, wrong


def test_a_slice_of_the_suite():
    judge(pd.concat(measure(name, "gibbs", seeds=1) for name in list(CASES)[::6]))


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["gibbs", "path"])
def test_errors_and_verdicts(verb):
    assert len(CASES) >= 40
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        judge(pd.concat(pool.map(partial(measure, verb=verb), CASES)))


@pytest.mark.slow
def test_errors_and_verdicts_where_mass_is_hidden():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        judge(pd.concat(pool.map(measure_hidden, product(FAMILIES, range(HIDDEN_SEEDS + 1)))))


@pytest.mark.slow
@pytest.mark.parametrize("lam", [1, 0.5])
def test_simulation_based_calibration(lam):
    """At λ = ½, each group's mean of two observations counts as much as both, so the ranks must be uniform too."""
    from infocomp.core.run import Run

    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        pm.Normal("y", pm.Normal("theta", pm.Normal("mu"), tau, shape=6), observed=np.zeros(6))
    swapper = ic.compile(model, quiet=True).swapper(None, np.zeros(6))
    rng = np.random.default_rng(SEED)
    ranks = []
    for _ in range(300):
        mu, tau = rng.normal(), abs(rng.normal())
        theta = rng.normal(mu, tau, 6)
        y = rng.normal(theta, 1, (round(1 / lam), 6)).mean(axis=0)
        posterior = swapper(None, y).gibbs(lam, Run(500, chains=2, rng=rng, progressbar=False)).variables()
        draws = posterior["mu"], posterior["tau"], posterior["theta"][..., 0]
        ranks.append([np.mean(d < value) for d, value in zip(draws, (mu, tau, theta[0]), strict=True)])
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 0.003
