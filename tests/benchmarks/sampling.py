"""PyMC models, beside pm.sample, pm.fit and nutpie, with the same cores and draws. Every repeat has new data."""

import gc
import logging
import warnings
from functools import partial

import numpy as np
import nutpie
import pymc as pm

import infocomp as ic
from tests.benchmarks.measure import least_effective, megabytes, peak_megabytes, report, side_by_side, timed
from tests.benchmarks.problems import grouseticks, logistic
from tests.truth import Regression

logging.getLogger("pymc").setLevel(logging.ERROR)
warnings.simplefilter("ignore", ic.SelectionWarning)
CORES = 2
QUIET = {"cores": CORES, "progressbar": False}
OPTIONS = {"draws": 1000, "chains": 4} | QUIET
SEEDS = np.random.default_rng()


def regression(n, d):
    return Regression.simulated(n, d - 1, SEEDS.integers(2**32))


def hierarchy(groups):
    index = SEEDS.integers(groups, size=8 * groups)
    with pm.Model() as model:
        effect = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        pm.Poisson("y", pm.math.exp(effect[index]), observed=SEEDS.poisson(np.exp(SEEDS.normal(1, 0.5, groups))[index]))
    return model


def beside_pm_sample(label, make, repeats):
    """The median time and rate of effective draws, each from a new model."""
    rows = {"ic.gibbs": [], "pm.sample": []}
    for _ in range(repeats):
        for runs, sample in zip(rows.values(), (ic.gibbs, pm.sample), strict=True):
            model = make()
            seconds, fit = timed(lambda sample=sample, model=model: sample(model=model, **OPTIONS))
            runs.append((seconds, least_effective(fit, model) / seconds))
    medians = {name: np.median(runs, axis=0) for name, runs in rows.items()}
    report(label, {name: seconds for name, (seconds, _) in medians.items()})
    print("  least effective draws a second:", *(f"{rate:.0f}" for _, rate in medians.values()), flush=True)


def one_fit():
    beside_pm_sample("the first call of a process", lambda: regression(200, 10).model(), 1)
    beside_pm_sample("regression, n = 200, 10 parameters", lambda: regression(200, 10).model(), 3)
    beside_pm_sample("regression, n = 500, 50 parameters", lambda: regression(500, 50).model(), 3)
    beside_pm_sample("hierarchical Poisson, 200 parameters", lambda: hierarchy(198), 3)
    beside_pm_sample("logistic, n = 3,000, 20 parameters", lambda: logistic(3000, 20), 3)
    beside_pm_sample("logistic, n = 40,000, 20 parameters", lambda: logistic(40_000, 20), 1)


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
            "ic.path": lambda _, m=ours: ic.path(m, lam=lams, **OPTIONS),
            "20 nutpie runs": lambda _, m=theirs: [
                nutpie.sample(m.with_data(beta=1 / lam), chains=4, cores=CORES, progress_bar=False) for lam in lams
            ],
        }
        report(f"path, {d} parameters, compiled", side_by_side(3, **works))
        whole = np.median(
            [timed(lambda n=n, d=d: ic.path(regression(n, d).model(), lam=lams, **OPTIONS))[0] for _ in range(3)]
        )
        report(
            f"path, {d} parameters", {"ic.path": whole, "20 pm.sample": timed(lambda t=truth: twenty(by_hand(t)))[0]}
        )


def selection():
    """Each takes its default number of draws for refits, and a path takes those of pm.sample at every rung."""

    def choose(model, method):
        return ic.select_lambda(model, method=method, **QUIET)

    works = {"path": lambda model: ic.path(model, **OPTIONS)}
    works |= {method: partial(choose, method=method) for method in ("loo", "safebayes", "coverage")}
    rows = []
    for model in (logistic(3000, 10) for _ in range(3)):
        compiled = ic.compile(model, quiet=True)
        ic.gibbs(compiled, **OPTIONS)
        one = timed(lambda model=model: pm.sample(model=model, **OPTIONS))[0]
        rows.append([one, *(timed(work, compiled)[0] for work in works.values())])
    report("logistic, n = 3,000, compiled", dict(zip(["pm.sample", *works], np.median(rows, axis=0), strict=True)))


def hard_selection():
    one = timed(lambda: grouseticks().fit(**OPTIONS))[0]
    seconds, fit = timed(lambda: ic.select_lambda(grouseticks(), method="loo", lam=[0.5, 1, 2, 4], **QUIET))
    report("grouseticks, leave-one-out at four λ", {"Bambi's fit": one, "ic.select_lambda": seconds})
    print(" ", ic.summary(fit).to_string(), fit["selection"]["reason"].item(), flush=True)


def variational():
    for label, make in {
        "regression, n = 200, 10 parameters": lambda: regression(200, 10).model(),
        "logistic, n = 3,000, 10 parameters": lambda: logistic(3000, 10),
        "hierarchical Poisson, 50 parameters": lambda: hierarchy(48),
    }.items():
        works = {
            "ic.variational": lambda _, make=make: ic.variational(make(), **QUIET),
            "pm.fit": lambda _, make=make: pm.fit(method="fullrank_advi", model=make(), progressbar=False).sample(4000),
        }
        report(label, side_by_side(3, **works))


def memory():
    """What a process keeps of each new model, once the first few are done."""
    for label, work in {
        "ic.gibbs": partial(ic.gibbs, **OPTIONS),
        "ic.gibbs by NUTS": partial(ic.gibbs, sampler="nuts", **OPTIONS),
        "pm.sample": partial(pm.sample, **OPTIONS),
    }.items():
        held = []
        for _ in range(10):
            work(model=regression(200, 5).model())
            gc.collect()
            held.append(megabytes())
        print(f"{label}: {np.diff(held[3:]).mean():.2f} MB a model", flush=True)


def many_observations():
    model = ic.compile(regression(100_000, 4).model(), quiet=True)
    seconds, fit = timed(lambda: ic.gibbs(model, lam=2, **OPTIONS))
    print(f"10⁵ observations × 4,000 draws: fit {seconds:.3g} s, peak {peak_megabytes():.0f} MB", flush=True)
    print(f"  and ic.loo {timed(lambda: ic.loo(fit, model))[0]:.3g} s, peak {peak_megabytes():.0f} MB", flush=True)


BENCHMARKS = [one_fit, further_lambda, path, selection, hard_selection, variational, memory, many_observations]
