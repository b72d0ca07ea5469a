"""The error of ln Z, beside pm.sample_smc, the nested samplers dynesty and nautilus, and R's bridgesampling.

`harder_models` needs `Rscript` with that package, which conda-forge has as r-bridgesampling.
"""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import gammainccinv, logsumexp, ndtri

import infocomp as ic
from tests.benchmarks.measure import timed
from tests.benchmarks.problems import model_of, published
from tests.benchmarks.sampling import OPTIONS, QUIET, SEEDS, regression


def unit_cube(truth):
    """The prior's transform and the log-likelihood, as nested samplers take them."""

    def transform(u):
        variance = 1 / gammainccinv(2, u[..., :1])
        return np.concatenate([variance, np.sqrt(variance) * ndtri(u[..., 1:])], axis=-1)

    def log_lik(v):
        misfit = ((truth.y - v[..., 1:] @ truth.X.T) ** 2).sum(axis=-1)
        return -(truth.y.size * np.log(2 * np.pi * v[..., 0]) + misfit / v[..., 0]) / 2

    return transform, log_lik, truth.X.shape[1] + 1


def with_dynesty(truth, live, seconds=np.inf):
    import dynesty

    (transform, log_lik, d), end = unit_cube(truth), time.perf_counter() + seconds
    sampler = dynesty.NestedSampler(log_lik, transform, d, nlive=live)
    for _ in sampler.sample(dlogz=0.5):
        if time.perf_counter() > end:
            break
    sampler.add_final_live(print_progress=False)
    return sampler.results["logz"][-1]


def with_nautilus(truth, live, seconds=np.inf, networks=1):
    import nautilus

    sampler = nautilus.Sampler(*unit_cube(truth), n_live=live, vectorized=True, n_networks=networks)
    sampler.run(n_eff=1000, timeout=seconds)
    return sampler.log_z


def with_gibbs(model):
    return float(ic.gibbs(model, **OPTIONS)["complexity"]["log_z"])


def with_smc(model):
    values = pm.sample_smc(model=model, **QUIET)["sample_stats"]["log_marginal_likelihood"].values
    return np.mean([pd.Series(chain, dtype=float).dropna().iloc[-1] for chain in values])


def with_bridgesampling(name, method, data, draws):
    """Seconds, without R's start, and ln Z."""
    with TemporaryDirectory() as folder:
        files = [Path(folder) / "data.csv", Path(folder) / "draws.csv"]
        for table, file in zip((data, draws), files, strict=True):
            pd.DataFrame(table).to_csv(file, index=False)
        script = Path(__file__).with_name("bridge.R")
        return np.array(subprocess.check_output(["Rscript", script, name, method, *files]).split(), dtype=float)


def show(label, rows):
    table = pd.DataFrame(rows, columns=[label, "seconds", "error"])
    table = table.assign(failed=table["error"].isna()).groupby(label, sort=False).mean()
    print(table.assign(error=np.sqrt(table["error"])).to_string(float_format="{:.3g}".format), flush=True)


def log_z():
    """At equal time a nested sampler is stopped when `ic.gibbs` was done, and its best setting counts."""
    for n, d in ((200, 10), (500, 50)):
        rows = []
        for truth in (regression(n, d) for _ in range(3)):
            ours = timed(with_gibbs, truth.model())
            runs = {"ic.gibbs": ours, "pm.sample_smc": timed(with_smc, truth.model())}
            if d == 10:
                for live in (25, 50, 100):
                    runs[f"dynesty, {live} live, equal time"] = timed(with_dynesty, truth, live, ours[0])
                    runs[f"nautilus, {2 * live} live, equal time"] = timed(with_nautilus, truth, 2 * live, ours[0], 0)
                runs["dynesty, 200 live, to its end"] = timed(with_dynesty, truth, 200)
                runs["nautilus, 300 live, to its end"] = timed(with_nautilus, truth, 300)
            exact = truth.complexity(1)["log_z"]
            rows += [(name, seconds, (value - exact) ** 2) for name, (seconds, value) in runs.items()]
        show(f"{d} parameters", rows)


def radon():
    """A function that makes the model, its data for R, its unconstrained draws in R's order, and the true ln Z."""

    def unconstrained(draws):
        scalars = [draws["mu_a"], np.log(draws["sigma_a"]), np.log(draws["sigma"])]
        return np.column_stack([*map(np.ravel, scalars), np.concatenate(draws["a"].values)])

    data = published("radon_mn")[0]
    table = {"y": data["log_radon"], "county": data["county_idx"]}
    # Given the two scales, the data are jointly normal. The true value is the quadrature over those.
    return lambda: model_of("radon_mn", slopes=False), table, unconstrained, -1101.682


def mixture():
    """Two modes of unequal mass, since the components' weights differ a little."""

    def make():
        with pm.Model() as model:
            pm.NormalMixture("y", [0.45, 0.55], pm.Normal("mu", 0, 5, shape=2), 1, observed=y)
        return model

    y = SEEDS.normal(np.repeat([-2, 2], [48, 52]))
    grid, step = np.linspace(-4, 4, 321, retstep=True)
    prior, density = stats.norm.logpdf(grid, 0, 5), stats.norm.pdf(y, grid[:, None])
    joint = prior[:, None] + prior + np.log(0.45 * density[:, None] + 0.55 * density).sum(axis=-1)
    return make, {"y": y}, lambda draws: np.concatenate(draws["mu"].values), logsumexp(joint) + 2 * np.log(step)


def harder_models():
    """bridgesampling works on the draws of pm.sample, whose time is added to its own."""
    for problem in (radon, mixture):
        rows = []
        for make, data, unconstrained, exact in (problem() for _ in range(3)):
            runs = {"ic.gibbs": timed(with_gibbs, make()), "pm.sample_smc": timed(with_smc, make())}
            sampling, fit = timed(lambda make=make: pm.sample(model=make(), **OPTIONS))
            for method in ("normal", "warp3"):
                seconds, value = with_bridgesampling(problem.__name__, method, data, unconstrained(fit["posterior"]))
                runs[f"bridgesampling, {method}"] = sampling + seconds, value
            rows += [(name, seconds, (value - exact) ** 2) for name, (seconds, value) in runs.items()]
        show(problem.__name__, rows)


BENCHMARKS = [log_z, harder_models]
