"""The exact classes, beside khisto, Bayesian blocks, kernel estimates and vlmc."""

import itertools
import os
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import infocomp as ic
from tests.benchmarks.densities import FRESH, REFERENCE, hellinger
from tests.benchmarks.measure import peak_megabytes, report, side_by_side, timed

# khisto runs a program that lies beside the interpreter.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
RNG = np.random.default_rng(2027)


def steps(heights, edges):
    return lambda x: np.r_[0, heights, 0][np.searchsorted(edges, x)]


def estimators():
    import khisto
    from arviz_stats.base import array_stats
    from astropy.stats import bayesian_blocks

    def ours(estimator, model):
        return lambda x: ic.predictive(estimator(model, x, draws=1), model).pdf

    def arviz(**options):
        def fit(x):
            grid, values, _ = array_stats.kde(x, **options)
            return lambda at: np.interp(at, grid, values / np.trapezoid(values, grid), 0, 0)

        return fit

    def scipy(x):
        kde = stats.gaussian_kde(x)
        grid = np.unique(
            np.r_[
                np.quantile(x, np.linspace(0, 1, 500)),
                np.linspace(x.min() - 5 * kde.factor * x.std(), x.max() + 5 * kde.factor * x.std(), 1500),
            ]
        )
        values = kde(grid)
        return lambda at: np.interp(at, grid, values, 0, 0)

    return {
        "polynomials": ours(ic.gibbs, ic.PiecewisePolynomials()),
        "MDL histogram": ours(ic.mdl, ic.Histograms()),
        "khisto": lambda x: steps(*khisto.histogram(x, density=True)),
        "blocks": lambda x: steps(*np.histogram(x, bayesian_blocks(x), density=True)),
        "ArviZ": arviz(),
        "ArviZ adaptive": arviz(adaptive=True),
        "SciPy": scipy,
    }


def density_accuracy():
    import pandas as pd

    def error(truth, method, x):
        try:
            with warnings.catch_warnings(action="ignore"):
                return hellinger(truth, method(x))
        except (ValueError, IndexError):
            return np.nan

    methods, rows = estimators(), {}
    for name, truth in (REFERENCE | FRESH).items():
        for n, repeats in ((1000, 10), (10_000, 4)):
            samples = [truth.sample(n, RNG) for _ in range(repeats)]
            rows[name, n] = {
                label: 1000 * np.mean([error(truth, method, x) for x in samples]) for label, method in methods.items()
            }
    table = pd.DataFrame(rows).T
    table["best peer"] = table.iloc[:, 2:].min(axis=1)
    print("1000 × squared Hellinger error", table.round(2).to_string(), sep="\n")
    for label, part in (("all", table), ("fresh", table.loc[list(FRESH)])):
        mean = np.exp(np.log(part).mean())
        print(
            f"{label}: polynomials are {mean['khisto'] / mean['polynomials']:.2f}× below khisto and "
            f"{mean['best peer'] / mean['polynomials']:.2f}× below the best peer; the MDL histogram is "
            f"{mean['khisto'] / mean['MDL histogram']:.2f}× below khisto"
        )


def density_speed():
    import khisto

    for name in ("normal", "spiky", "lognormal"):
        for n in (10**3, 10**6, 10**7):
            x = REFERENCE[name].sample(n, RNG)
            peer = {"khisto": lambda _, x=x: khisto.histogram(x)}
            report(
                f"{name}, n = {n:,}",
                side_by_side(
                    7 if n < 10**7 else 3, **{"MDL histogram": lambda _, x=x: ic.mdl(ic.Histograms(), x)}, **peer
                ),
            )
            if n < 10**7:
                report(
                    f"{name}, n = {n:,}",
                    side_by_side(
                        5, **{"Gibbs polynomials": lambda _, x=x: ic.gibbs(ic.PiecewisePolynomials(), x)}, **peer
                    ),
                )


def density_selection():
    warnings.simplefilter("ignore", ic.SelectionWarning)
    x = RNG.normal(size=10_000)
    samples = {name: REFERENCE[name].sample(x.size, RNG) for name in ("normal", "spiky")}
    samples["two columns"] = np.c_[x, np.sin(2 * x) + RNG.normal(0, 0.5, x.size)]
    for model in (ic.Histograms(), ic.PiecewisePolynomials()):
        for name, data in samples.items():
            for method in ("loo", "safebayes"):
                choose = partial(ic.select_lambda, model, method=method, progressbar=False)
                choose(data[:100], lam=[1])
                print(f"{type(model).__name__}, {name}, n = 10⁴, {method}: {timed(choose, data)[0]:.2g} s", flush=True)


def start_up():
    def run(code):
        return lambda _: subprocess.run([sys.executable, "-c", code], check=True)

    first = "import numpy, infocomp as ic; ic.mdl(ic.Histograms(), numpy.random.default_rng().normal(size=1000))"
    report(
        "a new process",
        side_by_side(5, **{"first histogram": run(first), "import xarray, numba": run("import xarray, numba")}),
    )


def dna_like(n):
    table = np.broadcast_to(RNG.dirichlet([4] * 4, (4, 4)), (4,) * 6).copy()
    table[..., 0, 1, :] = RNG.dirichlet([4] * 4, (4, 4, 4))
    return ic.MarkovSource(table).rvs(n, RNG).astype(np.uint8)


def english():
    """Prose that ships with Python."""
    from pydoc_data.topics import topics

    return np.unique(list(" ".join(" ".join(topics.values()).split())[:200_000]), return_inverse=True)[1]


def sequence_accuracy():
    import vlmc

    for label, x in (("DNA-like, 10⁴", dna_like(12_000)), ("DNA-like, 10⁵", dna_like(120_000)), ("English", english())):
        k, train, test = int(x.max()) + 1, x[: x.size * 5 // 6], x[x.size * 5 // 6 :]
        model, rows = ic.ContextTrees(10, alphabet=k), test.tolist()
        losses = {"infocomp": ic.predictive(ic.gibbs(model, train), model).log_loss(test, skip=10)}
        for beta in (1 - 2.0 ** max(1 - k, -50), 0.99):
            peer = vlmc.VLMC(k, 10, beta=beta)
            peer.fit([train.tolist()])
            losses[f"vlmc (stop {beta:.3g})"] = -np.mean(
                [np.log(peer.predict_proba(rows[i - 10 : i])[rows[i]]) for i in range(10, len(rows))]
            )
        print(f"held-out log-loss, {label}:", *(f"| {name} {value:.4f}" for name, value in losses.items()), flush=True)


def sequence_speed():
    import vlmc

    # Drawn in another process, so that the peak memory is that of the fits.
    with ProcessPoolExecutor(1) as pool:
        x = pool.submit(dna_like, 10**7).result()
    ours = side_by_side(3, trees=lambda _: ic.gibbs(ic.ContextTrees(10), x))["trees"]
    memory, rows = peak_megabytes(), [x.tolist()]
    report(
        "context trees, depth 10, 10⁷ symbols", {"ic.gibbs": ours, "vlmc": timed(lambda: vlmc.VLMC(4, 10).fit(rows))[0]}
    )
    print(f"  peak memory: {memory:.0f} MB, and with vlmc {peak_megabytes():.0f} MB", flush=True)


def awkward_data():
    """The awkward cases of the tests: the slowest fit of each kind, and the memory of all."""
    from tests.classes.test_densities import AWKWARD

    sequences = {"one symbol": "a" * 10_000, "shorter than the depth": "abc", "256 symbols": RNG.bytes(10_000)}
    for models, cases in (
        ((ic.Histograms(), ic.PiecewisePolynomials()), AWKWARD),
        ((ic.ContextTrees(), ic.MarkovChains()), sequences),
    ):
        fits = list(itertools.product((ic.gibbs, ic.mdl), models))
        for estimator, model in fits:
            estimator(model, RNG.integers(9, size=50))
        times = {name: max(timed(fit, model, x)[0] for fit, model in fits) for name, x in cases.items()}
        worst = max(times, key=times.get)
        print(f"{len(times)} awkward cases: at most {times[worst]:.2g} s ({worst}), peak {peak_megabytes():.0f} MB")


def many_candidates():
    x = RNG.normal(size=1000)
    for family in (stats.norm(np.linspace(-3, 3, 10**5)), stats.t(4, np.linspace(-3, 3, 10**5))):
        print(
            f"10⁵ candidates of stats.{family.dist.name} × 10³ points: "
            f"{timed(lambda f=family: ic.gibbs(ic.Candidates(f), x))[0]:.3g} s",
            flush=True,
        )


BENCHMARKS = [
    density_accuracy,
    density_speed,
    density_selection,
    start_up,
    sequence_accuracy,
    sequence_speed,
    awkward_data,
    many_candidates,
]
