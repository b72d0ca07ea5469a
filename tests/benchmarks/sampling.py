"""PyMC models, beside pm.sample, pm.sample_smc, nutpie and nested samplers. Every repeat has new data."""

import logging
import warnings

import numpy as np
import nutpie
import pymc as pm

import infocomp as ic
from tests.benchmarks.measure import peak_megabytes, report, side_by_side, timed
from tests.truth import Regression

logging.getLogger("pymc").setLevel(logging.ERROR)
warnings.simplefilter("ignore", ic.SelectionWarning)
OPTIONS = {"draws": 1000, "chains": 4, "progressbar": False}
SEEDS = np.random.default_rng()


def regression(n, d):
    return Regression.simulated(n, d - 1, SEEDS.integers(2**32))


def hierarchy(groups):
    index = SEEDS.integers(groups, size=8 * groups)
    with pm.Model() as model:
        effect = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Poisson("y", pm.math.exp(effect[index]), observed=SEEDS.poisson(np.exp(SEEDS.normal(1, 0.5, groups))[index]))
    return model


def logistic(n, d):
    X = SEEDS.normal(size=(n, d))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=d), observed=X[:, 0] + SEEDS.logistic(size=n) > 0)
    return model


def one_fit():
    for label, make in {
        "regression, n = 200, 10 parameters": lambda: regression(200, 10).model(),
        "regression, n = 500, 50 parameters": lambda: regression(500, 50).model(),
        "hierarchical Poisson, 200 parameters": lambda: hierarchy(198),
        "logistic, n = 3,000, 20 parameters": lambda: logistic(3000, 20),
    }.items():
        works = {
            "ic.gibbs": lambda _, make=make: ic.gibbs(make(), **OPTIONS),
            "pm.sample": lambda _, make=make: pm.sample(model=make(), **OPTIONS),
        }
        report(f"{label}, first call", side_by_side(1, **works))
        report(label, side_by_side(3, **works))


def further_lambda():
    model = regression(200, 10).model()
    compiled = ic.compile(model, quiet=True)
    ic.gibbs(compiled, **OPTIONS)
    works = {
        "ic.gibbs": lambda i: ic.gibbs(compiled, lam=2 + i, **OPTIONS),
        "pm.sample": lambda _: pm.sample(model=model, **OPTIONS),
    }
    report("a further λ", side_by_side(5, **works))


def path():
    lams = np.geomspace(0.25, 1000, 20)

    def by_hand(truth):
        with pm.Model() as model:
            variance = pm.InverseGamma("variance", 2, 1)
            mean = truth.X @ pm.Normal("b", 0, variance**0.5, shape=truth.X.shape[1])
            pm.Potential("y", pm.Data("beta", 1.0) * pm.logp(pm.Normal.dist(mean, variance**0.5), truth.y))
        return model

    def twenty(model):
        for lam in lams:
            pm.set_data({"beta": 1 / lam}, model=model)
            pm.sample(model=model, **OPTIONS)

    for n, d in ((200, 10), (500, 50)):
        truth = regression(n, d)
        ours = ic.compile(truth.model(), quiet=True)
        theirs = nutpie.compile_pymc_model(by_hand(truth))
        works = {
            "ic.path": lambda _, m=ours: ic.path(m, lam=lams, progressbar=False),
            "20 nutpie runs": lambda _, m=theirs: [
                nutpie.sample(m.with_data(beta=1 / lam), chains=4, progress_bar=False) for lam in lams
            ],
        }
        report(f"path, {d} parameters, compiled", side_by_side(3, **works))
        whole = np.median(
            [
                timed(lambda n=n, d=d: ic.path(regression(n, d).model(), lam=lams, progressbar=False))[0]
                for _ in range(3)
            ]
        )
        report(
            f"path, {d} parameters", {"ic.path": whole, "20 pm.sample": timed(lambda t=truth: twenty(by_hand(t)))[0]}
        )


def safebayes():
    for n in (200, 800):
        works = {
            "ic.select_lambda": lambda _, n=n: ic.select_lambda(
                regression(n, 10).model(), lam=2 ** np.arange(-1, 3.5, 0.5), progressbar=False
            ),
            "pm.sample": lambda _, n=n: pm.sample(model=regression(n, 10).model(), **OPTIONS),
        }
        report(f"SafeBayes, n = {n}, 9 values of λ", side_by_side(3, **works))


def many_observations():
    model = ic.compile(regression(100_000, 4).model(), quiet=True)
    seconds, fit = timed(lambda: ic.gibbs(model, lam=2, **OPTIONS))
    print(f"10⁵ observations × 4,000 draws: fit {seconds:.3g} s, peak {peak_megabytes():.0f} MB", flush=True)
    print(f"  and ic.loo {timed(lambda: ic.loo(fit, model))[0]:.3g} s, peak {peak_megabytes():.0f} MB", flush=True)


BENCHMARKS = [one_fit, further_lambda, path, safebayes, many_observations]
