"""Every public function on every kind of model, on small data and on ten times the usual thousand observations.

A row has the first call, a repeat, the memory that the first call added at its peak, and a baseline. That is PyMC's or
ArviZ's nearest function where the model is a PyMC model and they have one, and otherwise one `ic.gibbs` of the model.
Each kind and size has a process of its own, so "first" includes imports and compilation.

`SURVEY_KINDS` and `SURVEY_CALLS` are regular expressions that choose some of the rows. `SURVEY_SIZES` lists other
sizes, and `SURVEY_PATIENCE` the seconds after which a call is given up.
"""

import logging
import multiprocessing
import os
import re
import signal
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import infocomp as ic
from tests.benchmarks.kinds import KINDS
from tests.benchmarks.measure import added_megabytes, timed

SIZES = [int(n) for n in os.environ.get("SURVEY_SIZES", "100 10000").split()]
PATIENCE = int(os.environ.get("SURVEY_PATIENCE", "30"))
FOLDER = TemporaryDirectory()
QUIET = {"progressbar": False}


class OutOfTime(BaseException):
    """Not a KeyboardInterrupt, after which some functions return what they have."""


def calls(kind, n):
    """Each row's function, and a function that makes its arguments before the clock starts."""
    model, data, truth = cache(kind.make), kind.data, kind.truth
    fit = cache(lambda: ic.gibbs(model(), data, lam=2, **QUIET))
    best = cache(lambda: ic.mdl(model(), data, lam=2, **QUIET))
    path = cache(lambda: ic.path(model(), data, **QUIET))
    law = cache(lambda: ic.predictive(fit(), model()))
    study = cache(lambda: ic.simulate(model(), truth, n=[10, 20], repeats=2, **QUIET))

    def given():
        return model(), data

    def fitted(*more):
        return lambda: (fit(), model(), *more)

    def saved():
        fit().to_netcdf(file := Path(FOLDER.name) / "fit.nc")
        return (file,)

    def selected(method, **options):
        return partial(ic.select_lambda, method=method, **options, **QUIET), given

    def bound(function, **options):
        return partial(function, n=n, **options), lambda: (model(), truth)

    def density(predictive):
        return (getattr(predictive, "logpdf", None) or predictive.logpmf)(kind.point)

    def interval(predictive):
        if not hasattr(predictive, "interval"):
            raise ic.Unsupported("A sequence has no quantiles.")
        return predictive.interval(0.9)

    return {
        "gibbs, with the model's set-up": (lambda: ic.gibbs(kind.make(), data, **QUIET), tuple),
        "gibbs": (partial(ic.gibbs, **QUIET), given),
        "mdl": (partial(ic.mdl, **QUIET), given),
        "variational": (partial(ic.variational, **QUIET), given),
        "path": (partial(ic.path, **QUIET), given),
        "at": (ic.at, lambda: (path(), 3, model())),
        "select_lambda, safebayes": selected("safebayes"),
        "select_lambda, loo": selected("loo"),
        "select_lambda, coverage": selected("coverage", lam=[1], bootstraps=20),
        "select_lambda, fisher": selected("fisher"),
        "load": (ic.load, saved),
        "bin_edges": (ic.bin_edges, lambda: (best(),)),
        "summary": (ic.summary, lambda: (fit(),)),
        "loo": (ic.loo, fitted()),
        "loo of mdl": (ic.loo, lambda: (best(), model())),
        "compare": (lambda f, m: ic.compare({"a": f, "b": f}, models=m, test_data=kind.test), fitted()),
        "bayes_factor": (ic.bayes_factor, lambda: (fit(), fit())),
        "predictive": (ic.predictive, fitted()),
        "predictive, density": (density, lambda: (law(),)),
        "predictive, interval": (interval, lambda: (law(),)),
        "predictive, rvs": (lambda p: p.rvs(1000), lambda: (law(),)),
        "credible_band": (ic.credible_band, fitted(np.linspace(0, 1, 200))),
        "compute_divergence": (partial(ic.compute_divergence, reference=kind.reference), fitted()),
        "compute_divergence, spread": (ic.compute_divergence, fitted()),
        "rho_divergence": (ic.rho_divergence, lambda: (kind.reference, law())),
        "information_gain": (ic.information_gain, fitted()),
        "psense": (ic.psense, fitted()),
        "certify": (partial(ic.certify, **kind.certificate), fitted()),
        "held_out_divergence": (ic.held_out_divergence, fitted(kind.test)),
        "bounds.resolvability": bound(ic.bounds.resolvability, lam=2),
        "bounds.risk": bound(ic.bounds.risk, lam=2),
        "simulate": bound(ic.simulate, repeats=4, bound=False, **QUIET),
        "plot_path": (ic.plot_path, lambda: (path(), model())),
        "plot_complexity": (ic.plot_complexity, lambda: (path(),)),
        "plot_frontier": (ic.plot_frontier, lambda: (path(),)),
        "plot_selection": (ic.plot_selection, lambda: (ic.select_lambda(*given(), lam=[1], **QUIET),)),
        "plot_code_lengths": (ic.plot_code_lengths, lambda: ({"a": fit()},)),
        "plot_weights": (ic.plot_weights, lambda: (fit(),)),
        "plot_information_gain": (ic.plot_information_gain, lambda: (ic.information_gain(fit(), model()),)),
        "plot_density": (ic.plot_density, fitted()),
        "plot_divergence": (ic.plot_divergence, lambda: (kind.reference, law())),
        "plot_risk": (ic.plot_risk, lambda: (study(),)),
        "plot_context_tree": (ic.plot_context_tree, lambda: (fit(),)),
    }


def peers(kind):
    """By row: the peer's name, its function, and its arguments."""
    if kind.plain is None:
        return {}
    import arviz as az
    import pymc as pm

    model = cache(kind.plain)
    trace = cache(lambda: pm.sample(model=model(), chains=4, cores=2, **QUIET))

    def scored(trace):
        return pm.compute_log_likelihood(trace.copy(), model=model(), **QUIET)

    def sensitivity(trace):
        return az.psense_summary(pm.stats.compute_log_prior(scored(trace), model=model(), **QUIET))

    def predicted(trace):
        return pm.sample_posterior_predictive(trace.isel(draw=slice(250)), model=model(), **QUIET)

    def sampled():
        return (trace(),)

    return {
        "gibbs, with the model's set-up": (
            "pm.sample",
            lambda: pm.sample(model=kind.plain(), chains=4, cores=2, **QUIET),
            tuple,
        ),
        "mdl": ("pm.find_MAP", lambda m: pm.find_MAP(model=m, **QUIET), lambda: (model(),)),
        "variational": ("pm.fit", lambda m: pm.fit(method="fullrank_advi", model=m, **QUIET), lambda: (model(),)),
        "summary": ("az.summary", az.summary, sampled),
        "loo": ("az.loo", lambda trace: az.loo(scored(trace)), sampled),
        "psense": ("az.psense_summary", sensitivity, sampled),
        "predictive, rvs": ("pm.sample_posterior_predictive", predicted, sampled),
    }


def measured(function, arguments):
    """The first call's seconds and megabytes and a repeat's seconds, or why there are none. Long calls run once."""

    def give_up(*_):
        raise OutOfTime

    signal.signal(signal.SIGALRM, give_up)
    try:
        signal.alarm(PATIENCE)
        call = partial(function, *arguments())
        signal.alarm(PATIENCE)
        megabytes, (first, _) = added_megabytes(lambda: timed(call))
        signal.alarm(0)
        return first, timed(call)[0] if first < 4 else first, megabytes
    except ic.Unsupported:
        return "refused"
    except OutOfTime:
        return f"over {PATIENCE} s"
    except Exception as error:
        return f"FAILED: {error!r:.200}"
    finally:
        signal.alarm(0)


def one_kind(name, n):
    import matplotlib

    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    kind = KINDS[name](n, np.random.default_rng())
    others, one_fit, refused = peers(kind), np.nan, []
    for call, row in calls(kind, n).items():
        if call != "gibbs" and not re.search(os.environ.get("SURVEY_CALLS", ""), call):
            continue
        found = measured(*row)
        if found == "refused":
            refused.append(call)
        elif isinstance(found, str):
            print(f"{name:<32}{n:>6} {call:<31} {found}", flush=True)
        else:
            one_fit = found[1] if call == "gibbs" else one_fit
            peer, theirs = (others[call][0], measured(*others[call][1:])) if call in others else ("ic.gibbs", None)
            baseline = theirs if isinstance(theirs, str) else f"{theirs[1] if theirs else one_fit:7.3f} s"
            print(
                f"{name:<32}{n:>6} {call:<31}{found[0]:7.3f} s {found[1]:7.3f} s {found[2]:6.0f} MB {baseline} {peer}",
                flush=True,
            )
    print(f"{name:<32}{n:>6} refused, with a reason: {'; '.join(refused)}", flush=True)


def every_function():
    print(f"{'model':<32}{'n':>6} {'call':<31}{'first':>9} {'repeat':>9} {'memory':>9} {'baseline':>9}", flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in filter(partial(re.search, os.environ.get("SURVEY_KINDS", "")), KINDS):
            for n in SIZES:
                pool.submit(one_kind, name, n).result()


BENCHMARKS = [every_function]
