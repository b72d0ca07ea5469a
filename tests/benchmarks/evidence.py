"""The error of ln Z on conjugate regressions, beside pm.sample_smc and the nested samplers dynesty and nautilus."""

import time

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import gammainccinv, ndtri

import infocomp as ic
from tests.benchmarks.measure import timed
from tests.benchmarks.sampling import regression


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


def with_smc(truth):
    values = pm.sample_smc(model=truth.model(), progressbar=False)["sample_stats"]["log_marginal_likelihood"].values
    return np.mean([pd.Series(chain, dtype=float).dropna().iloc[-1] for chain in values])


def log_z():
    """At equal time a nested sampler is stopped when `ic.gibbs` was done, and its best setting counts."""
    for n, d in ((200, 10), (500, 50)):
        rows = []
        for truth in (regression(n, d) for _ in range(3)):
            ours = timed(lambda t=truth: float(ic.gibbs(t.model(), progressbar=False)["complexity"]["log_z"]))
            runs = {"ic.gibbs": ours, "pm.sample_smc": timed(with_smc, truth)}
            if d == 10:
                for live in (25, 50, 100):
                    runs[f"dynesty, {live} live, equal time"] = timed(with_dynesty, truth, live, ours[0])
                    runs[f"nautilus, {2 * live} live, equal time"] = timed(with_nautilus, truth, 2 * live, ours[0], 0)
                runs["dynesty, 200 live, to its end"] = timed(with_dynesty, truth, 200)
                runs["nautilus, 300 live, to its end"] = timed(with_nautilus, truth, 300)
            exact = truth.complexity(1)["log_z"]
            rows += [(name, seconds, (value - exact) ** 2) for name, (seconds, value) in runs.items()]
        table = (
            pd.DataFrame(rows, columns=[f"{d} parameters", "seconds", "error"])
            .groupby(f"{d} parameters", sort=False)
            .mean()
        )
        print(table.assign(error=np.sqrt(table["error"])).to_string(float_format="{:.3g}".format), flush=True)


BENCHMARKS = [log_z]
