"""The cheap route: an independence Metropolis sampler, for posteriors that are close to a Gaussian.

A proposal costs one evaluation, and all are made at once. The ratios of posterior to proposal give ln Z, and show
whether the proposal covers the posterior. Unless it clearly does, there is no sample, and the caller goes on to NUTS.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from infocomp.core.run import Run
from infocomp.numerics.defensive import Defensive
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.logspace import choose, effective_size, log_mean_exp
from infocomp.numerics.optimise import climb, fit_peaks, settle
from infocomp.numerics.pareto import tail_shape
from infocomp.samplers.peaks import CLIMB_STEPS, CLIMB_TOLERANCE, reach
from infocomp.samplers.target import Points, Sample, Target

METHOD = "independence"
MAX_DIMENSION = 500
# A climb that ends within this many nats of the best, and this many above that one's Gaussian, is on another peak.
RIVAL_NATS, EXCESS_NATS = 15, 3
# The share of heavy-tailed proposals at a first try, and at each later one.
TAIL_SHARES = (0.06, 0.2, 0.3)
# A pilot has this many proposals, and this many for each parameter if that is more. So has a refit of the proposal.
PILOT, PILOT_EACH, REFIT, REFIT_EACH = 256, 4, 2000, 40
# The effective shares of the proposals: below which the route is given up, is not taken, and needs no better proposal.
HOPELESS, LEAST_SHARE, GOOD_SHARE = 0.03, 0.25, 0.6
# The steps between two kept draws, for each unit of the weights' relative variance.
STEPS_PER_VARIANCE = 8
# No checks of a tail mean much with fewer proposals than this.
LEAST_PROPOSALS = 500
# Weights up to this many times their mean are harmless. Others must have a variance, and this share of the sum at most.
LIGHT_WEIGHT, FINITE_VARIANCE, HEAVIEST_SHARE = 8, 0.5, 0.002
# Within this many times a peak's squared reach, zero density is an edge. Beyond, it is taken for overflow.
EDGE_REACH = 3
# However even the weights are, this share of one proposal's mass may lie where none has been.
UNSEEN = 0.1


@dataclass(frozen=True)
class _Proposals:
    points: Points
    # ln(posterior/proposal), up to ln Z.
    log_weights: np.ndarray

    @classmethod
    def drawn(cls, target: Target, beta: float, proposal: Defensive, size: int, run: Run) -> "_Proposals":
        y = proposal.sample(size, run.rng)
        points = target.lenient().over_moving(target.origin, gradients=False)(y)
        return cls(points, points.value(beta) - proposal.log_density(y))

    def __add__(self, other: "_Proposals") -> "_Proposals":
        points = Points(np.r_[self.points.x, other.points.x], np.r_[self.points.head, other.points.head])
        return _Proposals(points, np.r_[self.log_weights, other.log_weights])

    @property
    def weights(self) -> np.ndarray:
        """With a mean of 1."""
        return softmax(self.log_weights) * self.log_weights.size

    @property
    def share(self) -> float:
        """Their effective number, as a share of all."""
        return float(np.nan_to_num(effective_size(self.log_weights))) / self.log_weights.size

    def cover(self) -> bool:
        """Whether the weights are so even that no tail of the posterior is left out."""
        weights = self.weights
        if self.share < LEAST_SHARE or weights.max() <= LIGHT_WEIGHT:
            return self.share >= LEAST_SHARE
        return weights.max() < HEAVIEST_SHARE * weights.size and tail_shape(weights) < FINITE_VARIANCE

    def meet_an_edge(self, target: Target, core: Gaussian) -> bool:
        outside = core.whiten(self.points.x[np.isneginf(self.log_weights)][:, target.free])
        return bool((np.sum(outside**2, axis=1) < EDGE_REACH * reach(target.free.size)).any())

    def fitted(self, target: Target, core: Gaussian) -> Gaussian:
        """Their weighted moments, drawn towards those of `core` as far as the proposals are too few for them."""
        z, shares, k = core.whiten(self.points.x[:, target.free]), softmax(self.log_weights), core.mean.size
        trust = 1 / (1 + k * (shares @ shares))
        mean = shares @ z
        covariance = trust * ((z - mean).T * shares) @ (z - mean) + (1 - trust) * np.eye(k)
        return Gaussian(core.colour(trust * mean[None])[0], core.matrix @ np.linalg.cholesky(covariance))

    def log_z(self, target: Target, proposal: Defensive) -> tuple[float, float]:
        """The core's own weights have a mean of 1, which makes them a control variate (Owen and Zhou 2000)."""
        y, weights = self.points.x[:, target.free], self.weights
        control = np.expm1(proposal.core.log_density(y) - proposal.log_density(y))
        series = weights - np.cov(weights, control)[0, 1] / control.var(ddof=1) * control
        # What no proposal has reached may hold about as much as the heaviest one does.
        error = series.std() / np.sqrt(series.size) + max(series.max() - 1, UNSEEN) / series.size
        return float(log_mean_exp(self.log_weights) + np.log(series.mean())), float(error)


def applies(target: Target, run: Run) -> bool:
    return run.sampler == "auto" and target.has_gradient and 0 < target.free.size <= MAX_DIMENSION


@np.errstate(all="ignore")
def lone_peak(target: Target, beta: float, starts: np.ndarray) -> Gaussian | None:
    """The Gaussian at the best peak that climbs from rows of x reach; None if there is none, or it has a rival."""
    function, k = target.tempered_over_free(beta), target.free.size
    ends, heights = climb(function, starts[:, target.free], CLIMB_STEPS, CLIMB_TOLERANCE)
    (peak,) = fit_peaks(function, ends[[np.argmax(heights)]], k)
    if peak is None:
        return None
    below, squares = heights.max() - heights, np.sum(peak.whiten(ends) ** 2, axis=1)
    if ((squares > reach(k)) & (below < RIVAL_NATS) & (below < squares / 2 - EXCESS_NATS)).any():
        return None
    return settle(function, peak) or peak


@np.errstate(all="ignore")
def peak_near(target: Target, beta: float, near: np.ndarray) -> Gaussian | None:
    """The same from draws of a nearby posterior, which mostly takes two of Newton's steps."""
    y = near[:, target.free]
    frame = Gaussian.fit(y, dense=len(y) > 2 * target.free.size)
    if not np.isfinite(frame.root).all():
        return None
    return settle(target.tempered_over_free(beta), frame) or lone_peak(target, beta, near[:: -(-len(near) // 2)])


def _walk(log_weights: np.ndarray, steps: int, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Which proposal each chain stands on after every so many steps, and the share of those steps that moved it.

    A chain starts from a proposal that is chosen by weight, so it needs no burn-in.
    """
    total, values = run.size * steps, log_weights.tolist()
    bids = (log_weights[:total] + run.rng.exponential(size=total)).tolist()
    visited, length = [], run.draws * steps
    for chain, here in enumerate(choose(log_weights, run.chains, run.rng).tolist()):
        for proposed in range(chain * length, (chain + 1) * length):
            if bids[proposed] > values[here]:
                here = proposed
            visited.append(here)
    places = np.array(visited)
    return places[steps - 1 :: steps], (places == np.arange(total)).reshape(-1, steps).mean(axis=1)


def _sample(target: Target, beta: float, proposal: Defensive, proposals: _Proposals, steps: int, run: Run) -> Sample:
    kept, accepted = _walk(proposals.log_weights, steps, run)
    points = proposals.points[kept]
    # With a momentum drawn at each step, the chain is one on the space of Hamiltonian samplers, and has their energy.
    energy = run.rng.chisquare(target.free.size, run.size) / 2 - points.value(beta)
    statistics = {"acceptance_rate": accepted, "energy": energy, "n_steps": np.full(run.size, steps)}
    return Sample(target, beta, points, run.chains, METHOD, statistics, proposals.log_z(target, proposal))


@np.errstate(all="ignore")
def sample_around(target: Target, beta: float, core: Gaussian | None, run: Run, spare_steps: int = 0) -> Sample | None:
    """Draws without their gradients, and ln Z; None unless a proposal near `core` passes every check.

    `spare_steps` between the draws make them more nearly independent.
    """
    if core is None:
        return None
    k = target.free.size
    with run.progress("Independence sampler"):
        for tail_share in TAIL_SHARES:
            proposal = Defensive(core, tail_share)
            proposals = _Proposals.drawn(target, beta, proposal, max(PILOT, PILOT_EACH * k), run)
            if proposals.share < HOPELESS:
                return None
            promising = proposals.share > (GOOD_SHARE if tail_share == TAIL_SHARES[0] else LEAST_SHARE)
            wanted = max(REFIT, REFIT_EACH * k)
            if promising:
                steps = int(np.ceil(STEPS_PER_VARIANCE * (1 / proposals.share - 1) + 1e-9)) + spare_steps
                wanted = max(steps * run.size, LEAST_PROPOSALS)
            if (missing := wanted - len(proposals.points)) > 0:
                proposals += _Proposals.drawn(target, beta, proposal, missing, run)
            if proposals.meet_an_edge(target, core):
                return None
            if promising and proposals.cover():
                return _sample(target, beta, proposal, proposals, steps, run)
            core = proposals.fitted(target, core)
    return None
