"""Sample a PyMC model at enough values of λ, the *rungs*, that neighbours overlap all along a range."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from infocomp.numerics.bridge import Bridge, solve
from infocomp.numerics.montecarlo import ess, spread
from infocomp.numerics.multistate import Ladder
from infocomp.protocol import Run
from infocomp.quantities import Complexity
from infocomp.rungs import Rungs
from infocomp.sampling import nuts, routes, smc
from infocomp.sampling.prior import Prior
from infocomp.sampling.target import Sample, Target

if TYPE_CHECKING:
    from infocomp.sampling.problem import PyMCProblem

MAX_RUNGS = 400
MAX_STRIDE = 6
# Neighbouring rungs differ by this many standard deviations of the log-likelihood.
SPACING = 2.0


def _between(a: Sample, b: Sample) -> Bridge:
    """ln Z(a) − ln Z(b) from their draws alone."""
    step = a.beta - b.beta
    return solve(step * a.points.log_lik, step * b.points.log_lik, a.chains, b.chains)


def _next_rung(sample: Sample, beta: float, run: Run, stride: int) -> tuple[Sample, int]:
    """Every `stride`-th draw of a run whose frame comes from a neighbour, and the stride for the rung after it.

    Rungs hold equally many draws, so one whose chains mix slowly runs longer and is thinned.
    """
    target, near = sample.target.adapted(sample.points[:: max(1, run.size // max(500, 10 * sample.target.free.size))])
    while True:
        longer = run.but(tune=nuts.WARM_TUNE // 2, draws=stride * run.draws)
        drawn = nuts.warm(target, beta, near, longer, sample.statistics["n_steps"].mean())
        rate = ess(drawn.points.value(beta), run.chains) / stride
        drawn.points = drawn.points[::stride]
        drawn.statistics = {name: values[::stride] for name, values in drawn.statistics.items()}
        if stride >= MAX_STRIDE or not any(doubt.startswith(nuts.SLOW) for doubt in nuts.chain_doubts(drawn)):
            following = int(np.clip(np.ceil(min(200, run.size / 5) / rate), 1, MAX_STRIDE))
            return nuts.persist(drawn, run, thrifty=True), following
        stride = min(3 * stride, MAX_STRIDE)


def _by_chains(target: Target, prior: Prior, top: float, bottom: float, run: Run) -> Iterator[Sample]:
    """From the sharpest posterior towards the prior, each rung started from the one before."""
    sample = routes.by_chains(target, prior, top, run)
    yield sample
    quiet, stride = run.but(progressbar=False), 1
    with run.progress("λ path", np.log(top / bottom)) as bar:
        for rung in range(MAX_RUNGS):
            if sample.beta <= bottom:
                return
            left = np.log(sample.beta / bottom)
            steps = np.ceil(left / min(SPACING / max(sample.beta * spread(sample.points.log_lik), 1e-9), 1.4))
            for shorten in (1, 2, 4):
                beta = bottom if steps * shorten == 1 else sample.beta * np.exp(-left / steps / shorten)
                if sample.method == "pymc":
                    following = routes.by_chains(target, prior, beta, quiet)
                else:
                    following, stride = _next_rung(sample, beta, quiet, stride)
                if following.doubts or _between(sample, following).overlap > 0.15:
                    break
            if not following.doubts and rung % 3 == 2:
                routes.scouted(following, prior, 16)
            bar.update(np.log(sample.beta / beta))
            yield (sample := following)


def _by_annealing(target: Target, prior: Prior, top: float, bottom: float, run: Run) -> Iterator[Sample]:
    """From the prior upwards, keeping every second stage of one SMC run."""
    draws = prior.draw(smc.population_size(run), run.rng)
    inside = (p for p in smc.anneal(target, draws, [bottom, top], run, prior.log_mass[0]) if p.beta >= bottom)
    for stage, population in enumerate(inside):
        if stage % 2 == 0 or population.beta == top:
            yield routes.finished(population, prior)


def _cross_check(samples: list[Sample]) -> None:
    """Two rungs that see the same modes agree on the difference of their ln Z."""
    for a, b in pairwise(samples[-2:]):
        link = _between(a, b)
        gap = abs(a.log_z[0] - b.log_z[0] - link.log_z)
        if gap > 5 * np.linalg.norm([a.log_z[1], b.log_z[1], link.mcse]) + 0.02:
            doubt = f"The rungs at λ = {1 / a.beta:.3g} and {1 / b.beta:.3g} disagree on ln Z by {gap:.2g} nats."
            a.doubts.append(doubt)
            b.doubts.append(doubt)


def climb_down(
    problem: "PyMCProblem", lams: np.ndarray, run: Run
) -> tuple[list[Complexity], dict[str, xr.Dataset], str]:
    """The path over `lams`. Ctrl-C keeps the rungs that are finished."""
    build, target = problem.build, problem.target(run)
    prior, span = build.prior, (1 / lams[0], 1 / lams[-1])
    anneal = routes.can_anneal(target, prior, run)
    by_chains: list[Sample] = []
    annealed: list[Sample] = []
    with suppress(KeyboardInterrupt):
        if routes.chains_first(target, anneal, run):
            for sample in _by_chains(target, prior, *span, run):
                by_chains.append(sample)
                _cross_check(by_chains)
                if sample.doubts and anneal:
                    break
        if anneal and (not by_chains or by_chains[-1].doubts):
            for sample in _by_annealing(target, prior, *span, run):
                annealed.append(sample)
                _cross_check(annealed)
    samples = sorted(annealed or by_chains, key=lambda sample: -sample.beta)
    if not samples:
        raise KeyboardInterrupt
    log_z, errors = np.array([routes.evidence(sample, prior, run) for sample in samples]).T
    known = bool(np.isfinite(log_z).all())
    if not known:
        # Pooling needs only the differences of ln Z, which exist under an improper prior too.
        links = [_between(a, b) for a, b in pairwise(samples)]
        log_z = -np.cumsum([0, *(link.log_z for link in links)])
        errors = np.array([0, *(link.mcse for link in links)])
    ladder = Ladder(
        np.array([sample.beta for sample in samples]),
        log_z,
        errors,
        np.array([sample.points.log_lik for sample in samples]),
        np.array([routes.control_of(sample) for sample in samples]),
        samples[0].chains,
    )
    rungs = Rungs(ladder, [" ".join([prior.failure, *sample.doubts]).strip() for sample in samples], known)
    x = np.concatenate([sample.target.centred(sample.points) for sample in samples])
    groups = {
        "rungs": rungs.group(),
        "rung_posterior": build.posterior(x, len(samples), run.var_names, run.cores),
        "rung_unconstrained": build.unconstrained(x, len(samples)),
    }
    groups["rungs"].attrs["sampler"] = samples[0].method
    return [rungs.complexity(lam)[0] for lam in lams], groups | problem.data_groups(), "multistate reweighting"
