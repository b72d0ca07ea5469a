"""Annealed sequential Monte Carlo from the prior, with gradient moves.

The population is split into islands that never exchange particles. Each gives its own estimate of Z, and their
spread is the error. Each half of the islands is moved by a kernel tuned on the other half: tuning a kernel on the
particles that it moves biases ln Z.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax

from infocomp.core.doubts import Doubt, Kind
from infocomp.core.run import Run
from infocomp.numerics.gaussian import Density, GaussianMixture
from infocomp.numerics.logspace import effective_size, log_mean_exp, logsumexp, resample
from infocomp.samplers import diagnosis, moves
from infocomp.samplers.peaks import Peak, SettingsMixture, mixture_of
from infocomp.samplers.target import Points, Sample, Target

ISLANDS, LEAST_PARTICLES, MAX_STAGES = 20, 4000, 2000
# Each stage raises β until the weights' effective size falls to this share.
KEPT_SHARE = 0.7
# With gradients and without: the acceptance rate to aim at, and the most sweeps of a stage.
ACCEPTANCE, MAX_SWEEPS = {True: 0.7, False: 0.25}, {True: 16, False: 80}
# A stage has mixed once the log-likelihood's rank correlation with its start is below this.
FORGOTTEN = 0.2
# The islands agree if the effective number of them is this share of all.
AGREEING_SHARE = 1 / 3
# The share of the fitted mixture that goes to peaks which the search found, and the jumps to it in one sweep.
FOUND_SHARE, JUMPS = 0.3, 3
# Annealing and the bridge may differ by this many errors, and this many nats more.
ALLOWED_ERRORS, ALLOWED_NATS = 4, 0.02
# With these overlaps, a bridge lifts the islands' disagreement, and is believed when it finds more mass than they did.
FAIR_OVERLAP, GOOD_OVERLAP = 0.1, 0.3
# The groups of neighbouring particles that count as chains when errors are computed.
BLOCKS = 5


@dataclass
class Population:
    """Particles that follow prior × likelihood^β within each island."""

    target: Target
    points: Points
    rng: np.random.Generator
    log_z: np.ndarray
    beta: float = 0.0
    step_size: float = 0.7

    @classmethod
    def of(cls, sample: Sample, run: Run) -> "Population":
        """From the draws of Markov chains."""
        size = population_size(run)
        points = sample.points[np.arange(size) * len(sample.points) // size]
        return cls(sample.target.compiled(run), points, run.rng, np.full(ISLANDS, sample.log_z[0]), sample.beta)

    def halves(self) -> list[Points]:
        middle = len(self.points) // 2
        return [self.points[:middle], self.points[middle:]]

    def _next_beta(self, limit: float) -> float:
        log_lik = self.points.log_lik[np.isfinite(self.points.log_lik)]
        if not log_lik.size:
            raise ValueError(
                "The likelihood is zero, or NaN, at every draw from the prior. Check the data against its support."
            )
        log_lik = log_lik - log_lik.max()

        def surplus(log_step: float) -> float:
            return effective_size(np.exp(log_step) * log_lik) / log_lik.size - KEPT_SHARE

        top = np.log(limit - self.beta)
        if surplus(top) >= 0:
            return limit
        least = max(-700.0, np.log(self.beta) - 12 if self.beta else -np.inf)
        step = least if least >= top or surplus(least) <= 0 else brentq(surplus, least, top, xtol=1e-3)
        return min(self.beta + np.exp(step), limit)

    def advance(self, limit: float) -> None:
        """Raise β as far as the weights allow, resample, and move."""
        beta = self._next_beta(limit)
        weights = ((beta - self.beta) * self.points.log_lik).reshape(ISLANDS, -1)
        size = weights.shape[1]
        gains = log_mean_exp(weights, axis=1)
        self.log_z, self.beta = self.log_z + gains, beta
        # An island with no particle left has Z = 0 for good; it goes on as a copy of another.
        sources = np.where(np.isfinite(gains), np.arange(ISLANDS), gains.argmax())
        rows = np.concatenate([i * size + resample(weights[i], size, self.rng) for i in sources])
        self.target, self.points = self.target.adapted(self.points[rows])
        self.mix()

    def mix(self, jumps: Sequence[Density] | None = None, least: int = 2) -> None:
        """Sweep until the log-likelihood has forgotten where it started."""
        target, halves = self.target, self.halves()
        roots = [moves.metric(target, half, self.beta) for half in halves[::-1]] if target.free.size else []
        before = self.points.log_lik.argsort().argsort()
        wanted = ACCEPTANCE[target.differentiable]
        for sweep in range(1, MAX_SWEEPS[target.differentiable] + 1):
            for half, jump in zip(halves[::-1], jumps or (), strict=False):
                for _ in range(JUMPS):
                    moves.independent(target, half, self.beta, jump, self.rng)
            for side, root in enumerate(roots):
                accepted = moves.hamiltonian(target, halves[side], self.beta, root, self.step_size, self.rng)
                self.step_size = float(np.clip(self.step_size * np.exp(accepted - wanted), 1e-6, 2.0))
            if target.discrete.size:
                moves.discrete(target, self.points, self.beta, self.rng)
            if sweep >= least and np.corrcoef(before, self.points.log_lik.argsort().argsort())[0, 1] < FORGOTTEN:
                break
        self.points.head[:, :2][np.isnan(self.points.head[:, :2])] = -np.inf

    def merged(self) -> "Population":
        """One equally weighted population, in which relatives stay neighbours."""
        n = len(self.points)
        rows = resample(np.repeat(self.log_z, n // ISLANDS), n, self.rng)
        return Population(self.target, self.points[rows], self.rng, self.log_z, self.beta, self.step_size)

    def sample(self) -> Sample:
        """The draws of a merged population, with the islands' estimate of ln Z."""
        shares = np.exp(log_softmax(self.log_z)) * ISLANDS
        # Z is skewed, so the spread of the islands understates its error when that is large.
        error = shares.std(ddof=1) / np.sqrt(ISLANDS) * (1.1 + 0.2 * shares.std())
        log_z = (float(log_mean_exp(self.log_z)), float(error))
        sample = Sample(self.target, self.beta, self.points, BLOCKS, "smc", log_z=log_z, hard_edges=True)
        if effective_size(self.log_z) < AGREEING_SHARE * ISLANDS:
            message = f"The SMC islands disagree on ln Z (spread {np.ptp(self.log_z):.1f} nats)."
            sample.doubts.append(Doubt(Kind.ESTIMATES_DISAGREE, message))
        return sample


def population_size(run: Run) -> int:
    """In equal islands."""
    return -(-max(run.size, LEAST_PARTICLES) // ISLANDS) * ISLANDS


def anneal(
    target: Target, prior: np.ndarray, stops: list[float], run: Run, log_mass: float = 0.0, reason: str = ""
) -> Iterator[Population]:
    """Carry draws from the prior to each β in `stops` in turn, yielding the population after every stage.

    `log_mass` is ln of the integral of the prior as compiled. The progress bar shows the `reason` for annealing.
    """
    target = target.compiled(run).non_centred(1.0)
    points = target.place(prior)
    # A prior draw that overflowed is one of zero likelihood.
    points.head[~np.isfinite(points.head[:, 0]), 1] = -np.inf
    population = Population(target, points, run.rng, np.full(ISLANDS, log_mass))
    first = None
    with run.progress(f"SMC{reason}", 1.0) as bar:
        for _ in range(MAX_STAGES):
            population.advance(next(stop for stop in stops if stop > population.beta))
            yield population
            if population.beta >= stops[-1]:
                return
            first = first or max(population.beta, 1e-8 * stops[-1])
            bar.update(max(0.0, np.log(population.beta / first) / np.log(stops[-1] / first)) - bar.n)
    raise ValueError(f"SMC did not reach λ = {1 / stops[-1]:g} within the limit of {MAX_STAGES} stages.")


def _proposals(population: Population, peaks: list[Peak]) -> list[Density]:
    """For each half of the particles, a mixture that covers it and the peaks."""
    target = population.target
    if target.discrete.size:
        return [SettingsMixture(peaks)] * 2 if peaks else []
    with np.errstate(all="ignore"):
        fitted = [
            GaussianMixture.fit(half.x[:, target.free], target.free_score(half, population.beta), population.rng)
            for half in population.halves()
        ]
    return [mixture.joined(mixture_of(peaks), FOUND_SHARE) if peaks else mixture for mixture in fitted]


def _release_stranded(population: Population, peaks: list[Peak]) -> None:
    """A jump cannot leave a setting that has no peak. Particles there start afresh, as far as peaks outweigh them."""
    target, points, rng, proposal = population.target, population.points, population.rng, SettingsMixture(peaks)
    log_share = log_mean_exp(population.log_z) - logsumexp(np.array([peak.log_mass for peak in peaks]))
    stranded = np.isneginf(proposal.log_density(points.x[:, target.moving]))
    fresh = target.over_moving(points.x[0])(proposal.sample(len(points), rng))
    moved = stranded & (-rng.exponential(size=len(points)) > log_share) & fresh.usable(population.beta)
    points.x[moved], points.head[moved] = fresh.x[moved], fresh.head[moved]


def finish(population: Population, peaks: list[Peak], missed: bool = False) -> Sample:
    """Even out the modes' masses by jumps to a mixture, and sharpen ln Z by bridging to that mixture.

    A search found the `peaks`. If the population `missed` some, its own ln Z is too low and the bridge must hold.
    """
    population, proposals = population.merged(), []
    if missed and peaks and population.target.discrete.size:
        _release_stranded(population, peaks)
    for _ in range(2 + missed):
        proposals = _proposals(population, peaks)
        population.mix(proposals, least=3)
    sample = population.sample()
    if not proposals:
        return sample
    bridge = diagnosis.bridge(sample, sample.points, 1, population.rng, proposals)
    sample.hard_edges = bridge.hard_edges or bool(sample.target.discrete.size)
    flaws, gap = diagnosis.bridge_doubts(bridge), bridge.log_z - sample.log_z[0]
    allowed = ALLOWED_ERRORS * np.hypot(bridge.mcse, sample.log_z[1]) + ALLOWED_NATS
    # Either estimate errs by missing mass, so only the bridge that finds more can be believed.
    believed = not flaws and bridge.overlap >= (FAIR_OVERLAP if missed else GOOD_OVERLAP)
    if (gap > allowed and not believed) or (gap < -allowed and not flaws):
        message = f"Annealing and bridge sampling give values of ln Z that are {abs(gap):.2g} nats apart."
        sample.doubts.append(Doubt(Kind.ESTIMATES_DISAGREE, message))
    elif flaws:
        sample.doubts += flaws * missed
    elif missed or bridge.mcse < sample.log_z[1] or gap > allowed:
        # Settings that neither the search nor a particle has met can hold about one particle's share.
        unmet = 1 / len(sample.points) if sample.target.discrete.size else 0.0
        sample.log_z = (bridge.log_z, float(np.hypot(bridge.mcse, unmet)))
        if bridge.overlap >= FAIR_OVERLAP:
            sample.doubts = []
    return sample
