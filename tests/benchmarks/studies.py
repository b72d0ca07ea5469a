"""Simulation studies and data beyond memory."""

import numpy as np
from scipy import stats

import infocomp as ic
from tests.benchmarks.measure import peak_megabytes, report, timed


def finite_study():
    means = np.linspace(-3, 3, 1000)
    ns = np.geomspace(10, 10_000, 10).astype(int)
    lams = np.array([0.5, 1, 2, 4, 8])
    rng = np.random.default_rng(0)

    def loop(repeats):
        risks, divergences = np.zeros((ns.size, lams.size)), 4 * (1 - np.exp(-(means**2) / 8))
        for _ in range(repeats):
            x, totals = rng.normal(size=ns[-1]), 0.0
            for i, part in enumerate(np.split(x, ns[:-1])):
                totals = totals - ((part[:, None] - means) ** 2).sum(axis=0) / 2
                weights = np.exp((totals - totals.max()) / lams[:, None])
                risks[i] += weights @ divergences / weights.sum(axis=1)
        return risks / repeats

    def ours():
        ic.simulate(ic.Candidates(stats.norm(means)), stats.norm(), n=ns, lam=lams, repeats=1000, progressbar=False)

    peer = {"NumPy loop": timed(lambda: loop(1000))[0]}
    for call in ("first call, with imports", "repeat"):
        report(f"1,000 members, 10 sizes, 5 λ, 1,000 repeats, {call}", {"ic.simulate": timed(ours)[0], **peer})


def two_workers():
    import pymc as pm
    from distributed import Client, LocalCluster

    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=np.zeros(3))

    def study(executor, repeats):
        return ic.simulate(
            model,
            stats.norm(),
            n=[30, 300],
            lam=[1, 2],
            repeats=repeats,
            executor=executor,
            bound=False,
            progressbar=False,
        )

    times = {}
    for workers in (2, 1):
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
            Client(cluster) as client,
        ):
            study(client, 4)
            times[f"{workers} worker(s)"] = timed(lambda client=client: study(client, 150))[0]
    report("a PyMC study of 600 fits", times)


def billion_points():
    import dask.array as da

    x = da.random.default_rng(0).standard_normal(10**9, chunks=5_000_000)
    seconds, fit = timed(lambda: ic.gibbs(ic.PiecewisePolynomials(), x))
    error = ic.rho_divergence(stats.norm(), ic.predictive(fit, ic.PiecewisePolynomials()))
    print(
        f"10⁹ points from Dask: {seconds:.3g} s, peak {peak_megabytes():.0f} MB, D_½ to the truth {error:.2g}",
        flush=True,
    )


BENCHMARKS = [finite_study, two_workers, billion_points]
