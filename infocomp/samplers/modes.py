"""A cheap search, from draws of the prior, for posterior mass that a sample has missed."""

import numpy as np

from infocomp.core.doubts import Doubt, Kind
from infocomp.numerics.bridge import DENSE_LIMIT
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.logspace import log_mean_exp, logsumexp
from infocomp.numerics.optimise import climb, laplace
from infocomp.samplers.target import Prior, Sample

# The search makes at least this many climbs, and more while they cost less than this many operations a step in all.
LEAST_CLIMBS, CLIMB_BUDGET = 48, 20_000
CLIMB_STEPS, CLIMB_TOLERANCE = 150, 1e-3
# This many of the draws show where the sample is.
SHOWN_DRAWS = 2000
# A climb has reached the draws' own mode within this share of their mean squared distance from it.
ARRIVED = 0.25
# No mode this many nats below the draws, and this many more per dimension, could make it up by being wide.
DEPTH, DEPTH_EACH = 20, 5
# How many peaks are weighed, where a dense curvature is cheap and where it is not.
PEAKS, COSTLY_PEAKS = 12, 2
# A peak is weighed by this many draws, less the few heaviest, which would flatter it.
TRIAL_DRAWS, TRIMMED = 128, 4
# A mode is missed if it holds this share of the mass that was found, and has under this share of the draws due to it.
LEAST_SHARE, VISITED_SHARE = 0.005, 0.1
# The mean likelihood of prior draws is unbiased for Z, so by Markov's inequality it is seldom this many nats above it.
SURPRISE = 8


def _missed_modes(sample: Sample, prior: np.ndarray, climbs: int) -> list[Gaussian]:
    """Laplace approximations at peaks that hold real mass but far too few of the draws.

    A quarter of the climbs start from the most likely draws in `prior`, and the rest from arbitrary ones.
    """
    target, beta, d = sample.target, sample.beta, sample.target.free.size
    if not target.has_gradient or not np.isfinite(sample.log_z[0]):
        return []
    draws = sample.points[:: max(1, len(sample.points) // SHOWN_DRAWS)]
    frame = Gaussian.fit(draws.x, draws.score(beta), dense=d <= min(DENSE_LIMIT, len(draws) // 4))
    pool = target.place(prior)
    pool = pool[pool.usable(beta)]
    chosen = np.union1d(np.argsort(-pool.log_lik)[: climbs // 4], np.arange(min(climbs - climbs // 4, len(pool))))
    whitened, cloud = frame.whitened(target.tempered(beta)), frame.whiten(draws.x)

    def arrived(z: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", z, z) < ARRIVED * d

    found: list[Gaussian] = []
    tried: list[Gaussian] = []
    with np.errstate(all="ignore"):
        peaks, heights = climb(whitened, frame.whiten(pool.x[chosen]), CLIMB_STEPS, CLIMB_TOLERANCE, arrived)
        floor = np.median(draws.value(beta)) - DEPTH - DEPTH_EACH * d
        for i in np.argsort(-heights):
            if len(tried) == (PEAKS if d <= DENSE_LIMIT else COSTLY_PEAKS) or not heights[i] > floor:
                break
            if arrived(peaks[[i]])[0] or any(np.sum(mode.whiten(peaks[[i]]) ** 2) < d + 1 for mode in tried):
                continue
            mode = laplace(whitened, peaks[i], np.ones(d))
            tried.append(mode or Gaussian(peaks[i], np.ones(d)))
            if mode is None or np.linalg.norm(whitened(peaks[[i]])[1] @ mode.root) > 1:
                continue
            # A curvature taken at one point can promise mass that is not there, so it is weighed by sampling.
            trial = mode.sample(TRIAL_DRAWS, np.random.default_rng(0))
            ratios = np.sort(whitened(trial)[0] - mode.log_density(trial))[:-TRIMMED]
            mass = logsumexp(ratios) - np.log(TRIAL_DRAWS) + frame.log_det - sample.log_z[0]
            # The mode reaches four standard deviations of a chi-squared beyond its mean.
            seen = np.mean(np.sum(mode.whiten(cloud) ** 2, axis=1) < d + 4 * np.sqrt(2 * d) + 4)
            if mass > np.log(LEAST_SHARE) and seen < VISITED_SHARE * np.exp(min(mass, 0.0)):
                found.append(Gaussian(frame.colour(peaks[i]), frame.matrix @ mode.root))
    return found


def search(sample: Sample, prior: Prior, climbs: int | None = None) -> list[Gaussian]:
    """Look for mass that the sample missed, note it among the doubts, and return the modes found."""
    if prior.doubts:
        return []
    modes = _missed_modes(sample, prior.pool, climbs or max(LEAST_CLIMBS, CLIMB_BUDGET // sample.target.native.cost))
    average = log_mean_exp(sample.beta * sample.target.place(prior.pool).log_lik)
    if modes or average + prior.log_mass[0] > sample.log_z[0] + SURPRISE:
        message = "A search from the prior found a mode that holds posterior mass but almost none of the draws."
        sample.doubts.append(Doubt(Kind.MISSED_MODE, message))
    return modes
