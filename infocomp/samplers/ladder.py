"""Sample at enough values of λ, the *rungs*, that neighbours overlap all along a range."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np

from infocomp.core.doubts import Doubt, Kind, kinds
from infocomp.core.paths import Rungs
from infocomp.core.run import Run
from infocomp.numerics.bridge import Bridge, solve
from infocomp.numerics.montecarlo import ess, spread
from infocomp.numerics.multistate import Ladder
from infocomp.samplers import independence, nuts, routes, smc
from infocomp.samplers.diagnosis import because, chain_doubts, overflow_doubts
from infocomp.samplers.estimates import control_of, evidence
from infocomp.samplers.target import Prior, Sample, Target

MAX_RUNGS = 400
# A rung keeps at least every so-manieth draw, and aims at this effective size, or else at this share of its draws.
MAX_STRIDE, WANTED_ESS, WANTED_ESS_SHARE = 6, 200, 0.2
# Neighbouring rungs differ by this many standard deviations of the log-likelihood, and by at most this in ln λ.
SPACING, MAX_STEP = 2.0, 1.4
# A step is shortened unless the two rungs overlap this much.
LEAST_OVERLAP = 0.15
# Modes change slowly along λ, so a short search on every few rungs is enough.
SEARCH_EVERY, SEARCH_CLIMBS = 3, 16
# Two rungs may disagree on ln Z by this many errors, and this many nats more.
ALLOWED_ERRORS, ALLOWED_NATS = 5, 0.02


def _between(a: Sample, b: Sample) -> Bridge:
    """ln Z(a) − ln Z(b) from their draws alone."""
    step = a.beta - b.beta
    return solve(step * a.points.log_lik, step * b.points.log_lik, a.chains, b.chains)


def _next_rung(sample: Sample, beta: float, run: Run, stride: int) -> tuple[Sample, int]:
    """Every `stride`-th draw of a run whose frame comes from a neighbour, and the stride for the rung after it.

    Rungs hold equally many draws, so one whose chains mix slowly runs longer and is thinned.
    """
    if sample.method == independence.METHOD:
        peak = independence.peak_near(sample.target, beta, sample.points.x)
        if cheap := routes.cheaply(sample.target, beta, peak, run):
            return cheap, stride
    shown = max(routes.NEAR_DRAWS, 10 * sample.target.free.size)
    target, near = sample.target.adapted(sample.points[:: max(1, run.size // shown)])
    while True:
        longer = run.but(tune=nuts.WARM_TUNE // 2, draws=stride * run.draws)
        drawn = nuts.sample_near(target, beta, near, longer, sample.statistics["n_steps"].mean())
        rate = ess(drawn.points.value(beta), run.chains) / stride
        drawn.points = drawn.points[::stride]
        drawn.statistics = {name: values[::stride] for name, values in drawn.statistics.items()}
        if stride >= MAX_STRIDE or Kind.SLOW_MIXING not in kinds(chain_doubts(drawn)):
            following = int(np.clip(np.ceil(min(WANTED_ESS, WANTED_ESS_SHARE * run.size) / rate), 1, MAX_STRIDE))
            return nuts.assess_and_retry(drawn, run, thin_bridge=True), following
        stride = min(3 * stride, MAX_STRIDE)


def _by_chains(target: Target, prior: Prior, top: float, bottom: float, run: Run) -> Iterator[Sample]:
    """From the sharpest posterior towards the prior, each rung started from the one before."""
    sample = routes.by_chains(target, prior, top, run)
    yield sample
    stride = 1
    with run.progress("λ path", np.log(top / bottom)) as bar:
        for rung in range(1, MAX_RUNGS + 1):
            if sample.beta <= bottom:
                return
            left = np.log(sample.beta / bottom)
            steps = np.ceil(left / min(SPACING / max(sample.beta * spread(sample.points.log_lik), 1e-9), MAX_STEP))
            for shorten in (1, 2, 4):
                beta = bottom if steps * shorten == 1 else sample.beta * np.exp(-left / steps / shorten)
                if sample.method == "pymc":
                    following = routes.by_chains(target, prior, beta, run)
                else:
                    following, stride = _next_rung(sample, beta, run, stride)
                if following.doubts or _between(sample, following).overlap > LEAST_OVERLAP:
                    break
            if rung % SEARCH_EVERY == 0:
                routes.searched(following, prior, run, False, SEARCH_CLIMBS)
            bar.update(np.log(sample.beta / beta))
            yield (sample := following)


def _by_annealing(
    target: Target, prior: Prior, top: float, bottom: float, run: Run, chains: list[Sample]
) -> Iterator[Sample]:
    """From the prior upwards, keeping every second stage of one SMC run. It must find all that `chains` did."""
    draws = prior.draw(smc.population_size(run), run.rng)
    stages = smc.anneal(target, draws, [bottom, top], run, prior.log_mass[0], because(*chains[-1:]))
    inside, known = (p for p in stages if p.beta >= bottom), routes.seen_by(chains[0]) if chains else None
    for stage, population in enumerate(inside):
        if stage % 2 == 0 or population.beta == top:
            yield routes.finished(population, prior, run, known)


def _cross_check(samples: list[Sample]) -> None:
    """Two rungs that see the same modes agree on the difference of their ln Z."""
    for a, b in pairwise(samples[-2:]):
        link = _between(a, b)
        gap = abs(a.log_z[0] - b.log_z[0] - link.log_z)
        if gap > ALLOWED_ERRORS * np.linalg.norm([a.log_z[1], b.log_z[1], link.mcse]) + ALLOWED_NATS:
            message = f"The rungs at λ = {1 / a.beta:.3g} and {1 / b.beta:.3g} disagree on ln Z by {gap:.2g} nats."
            for sample in (a, b):
                sample.doubts.append(Doubt(Kind.ESTIMATES_DISAGREE, message))


def sample_rungs(target: Target, prior: Prior, top: float, bottom: float, run: Run) -> tuple[Rungs, np.ndarray]:
    """The rungs from β = `top` down to `bottom`, and all their draws. Ctrl-C keeps those that are finished."""
    anneal = routes.can_anneal(target, prior, run)
    by_chains: list[Sample] = []
    annealed: list[Sample] = []
    with suppress(KeyboardInterrupt):
        if routes.chains_first(target, anneal, run):
            for sample in _by_chains(target, prior, top, bottom, run):
                by_chains.append(sample)
                _cross_check(by_chains)
                if sample.doubts and anneal:
                    break
        if anneal and (not by_chains or by_chains[-1].doubts):
            for sample in _by_annealing(target, prior, top, bottom, run, by_chains):
                annealed.append(sample)
                _cross_check(annealed)
    samples = sorted(annealed or by_chains, key=lambda sample: -sample.beta)
    if not samples:
        raise KeyboardInterrupt
    log_z, errors = np.array([evidence(sample, prior, run) for sample in samples]).T
    normalised = bool(np.isfinite(log_z).all())
    if not normalised:
        # Pooling needs only the differences of ln Z, which exist under an improper prior too.
        links = [_between(a, b) for a, b in pairwise(samples)]
        log_z = -np.cumsum([0, *(link.log_z for link in links)])
        errors = np.array([0, *(link.mcse for link in links)])
    beta, log_lik = np.array([s.beta for s in samples]), np.array([s.points.log_lik for s in samples])
    ladder = Ladder(beta, log_z, errors, log_lik, np.array([control_of(s) for s in samples]), samples[0].chains)
    doubts = [(*prior.doubts, *(sample.doubts or overflow_doubts(sample))) for sample in samples]
    rungs = Rungs(ladder, doubts, normalised, samples[0].method)
    return rungs, np.concatenate([sample.target.centred(sample.points) for sample in samples])
