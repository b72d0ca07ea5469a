"""A cheap search, from draws of the prior, for posterior mass that a sample has missed."""

import numpy as np

from infocomp.numerics.bridge import DENSE_LIMIT
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.logspace import logsumexp
from infocomp.numerics.optimise import climb, laplace
from infocomp.sampling.target import Sample

# A mode counts once it holds this share of the mass that was found.
LEAST_SHARE = 0.005


def missed_modes(sample: Sample, prior: np.ndarray, starts: int) -> list[Gaussian]:
    """Laplace approximations at peaks that hold real mass but far too few of the draws.

    A quarter of the climbs start from the most likely draws in `prior`, and the rest from arbitrary ones.
    """
    target, beta = sample.target, sample.beta
    d = target.free.size
    if not target.differentiable or target.discrete.size or not np.isfinite(sample.log_z[0]):
        return []
    draws = sample.points[:: max(1, len(sample.points) // 2000)]
    frame = Gaussian.fit(draws.x, draws.score(beta), dense=d <= min(DENSE_LIMIT, len(draws) // 4))
    pool = target.place(prior)
    pool = pool[pool.usable(beta)]
    chosen = np.union1d(np.argsort(-pool.log_lik)[: starts // 4], np.arange(min(starts - starts // 4, len(pool))))
    whitened = frame.whitened(target.tempered(beta))

    def arrived(z: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", z, z) < 0.25 * d

    cloud = frame.whiten(draws.x)
    found: list[Gaussian] = []
    tried: list[Gaussian] = []
    with np.errstate(all="ignore"):
        peaks, heights = climb(whitened, frame.whiten(pool.x[chosen]), 150, 1e-3, arrived)
        # No mode this far below the draws could make up the difference by being wide.
        floor = np.median(draws.value(beta)) - 20 - 5 * d
        for i in np.argsort(-heights):
            if len(tried) == (12 if d <= DENSE_LIMIT else 2) or not heights[i] > floor:
                break
            if arrived(peaks[[i]])[0] or any(np.sum(mode.whiten(peaks[[i]]) ** 2) < d + 1 for mode in tried):
                continue
            mode = laplace(whitened, peaks[i], np.ones(d))
            tried.append(mode or Gaussian(peaks[i], np.ones(d)))
            if mode is None or np.linalg.norm(whitened(peaks[[i]])[1] @ mode.root) > 1:
                continue
            # A curvature taken at one point can promise mass that is not there, so it is weighed by sampling.
            trial = mode.sample(128, np.random.default_rng(0))
            ratios = np.sort(whitened(trial)[0] - mode.log_density(trial))[:-4]
            mass = logsumexp(ratios) - np.log(128) + frame.log_det - sample.log_z[0]
            seen = np.mean(np.sum(mode.whiten(cloud) ** 2, axis=1) < d + 4 * np.sqrt(2 * d) + 4)
            if mass > np.log(LEAST_SHARE) and seen < 0.1 * np.exp(min(mass, 0.0)):
                found.append(Gaussian(frame.colour(peaks[i]), frame.matrix @ mode.root))
    return found
