"""The peaks of a posterior: climb to them, weigh them, and propose points at them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax

from infocomp.numerics.bridge import DENSE_LIMIT
from infocomp.numerics.gaussian import Gaussian, GaussianMixture
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, logsumexp
from infocomp.numerics.optimise import climb, fit_peaks, laplace
from infocomp.samplers.target import Sample

CLIMB_STEPS, CLIMB_TOLERANCE = 150, 1e-3
# The step of a finite difference, in standard deviations of the draws, where the model has no gradient.
STEP = 1e-5
# This many of the draws show where the sample is.
SHOWN_DRAWS = 2000
# The draws' own peak lies within this share of their mean squared distance from their centre.
CENTRAL = 0.25
# A peak is weighed by this many draws, less the few heaviest, which would flatter it.
TRIAL_DRAWS, TRIMMED = 128, 2
# The operations that one set of climbs may spend on fitting peaks, and on fits that show nothing new.
FIT_BUDGET, WASTE_BUDGET = 2e7, 5e5
# However costly they are, this many fits may show nothing new; and however cheap, no more than this many.
LEAST_WASTED, MOST_WASTED = 2, 24
# A proposal has this many peaks at most for one setting of the discrete variables, and none below this share.
PROPOSED, NEGLIGIBLE = 256, 1e-6
# A top that no Gaussian fits counts if this share of the sample's mass is measured there.
CREST_SHARE = 1e-3


@dataclass(eq=False)
class Peak:
    """A Gaussian in the free coordinates, at one setting of the discrete ones."""

    shape: Gaussian
    setting: np.ndarray
    height: float
    # ln of the density's integral within the peak's reach, and the error of that.
    log_mass: float
    error: float
    # The expeditions that came upon it, and whether the neighbours of its setting have been tried.
    expeditions: set[int] = field(default_factory=set)
    expanded: bool = False

    @property
    def point(self) -> np.ndarray:
        return np.r_[self.shape.mean, self.setting]

    @property
    def top(self) -> float:
        """The greatest height that still belongs to it."""
        return self.height + np.sqrt(self.shape.mean.size) / 2 + 1

    def squared_distance(self, y: np.ndarray) -> np.ndarray:
        """Of rows of moving coordinates, in standard deviations; infinite at another setting."""
        k, out = self.shape.mean.size, np.full(len(y), np.inf)
        same = (y[:, k:] == self.setting).all(axis=1)
        out[same] = np.sum(self.shape.whiten(y[same, :k]) ** 2, axis=1)
        return out


def reach(k: int) -> float:
    """The squared radius of a peak: four standard deviations of a chi-squared beyond its mean."""
    return k + 4 * np.sqrt(2 * k) + 4


class Landscape:
    """The density of a sample, and the peaks known so far. Points y are rows of the target's moving coordinates."""

    def __init__(self, sample: Sample) -> None:
        self.target, self.beta = target, beta = sample.target, sample.beta
        draws, self.k = sample.points[:: max(1, len(sample.points) // SHOWN_DRAWS)], target.free.size
        self.like, self.draws, k = draws.x[0], draws.x[:, target.moving], self.k
        dense = 0 < k <= min(DENSE_LIMIT, len(draws) // 4)
        self.frame = Gaussian.fit(self.draws[:, :k], target.free_score(draws, beta), dense=dense)
        # A Gaussian's top is k/2 above its draws. A peak that is much higher is a spike that they have not entered.
        self.ceiling = np.median(draws.value(beta)) + k / 2 + np.sqrt(k) + 1
        self.log_z = sample.log_z[0]
        self.peaks: list[Peak] = []
        self.rng = np.random.default_rng(0)
        self.evaluate, self._heights = (target.lenient().over_moving(self.like, slopes) for slopes in (True, False))

    def height(self, y: np.ndarray) -> np.ndarray:
        """The log density."""
        parts = blocks(len(y), self.target.density.sizes[0])
        return np.concatenate([self._heights(y[rows]).value(self.beta) for rows in parts] or [np.empty(0)])

    def _whiten(self, y: np.ndarray) -> np.ndarray:
        return np.c_[self.frame.whiten(y[:, : self.k]), y[:, self.k :]]

    def _colour(self, z: np.ndarray) -> np.ndarray:
        return np.c_[self.frame.colour(z[:, : self.k]), z[:, self.k :]]

    def _whitened(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient, which is 0 along the discrete coordinates."""
        points, gradient = self.evaluate(self._colour(z)), np.zeros(z.shape)
        if (score := self.target.free_score(points, self.beta)) is not None:
            gradient[:, : self.k] = self.frame.whiten_gradient(score)
        else:
            for j, step in enumerate(STEP * np.eye(self.k, z.shape[1])):
                gradient[:, j] = (self.height(self._colour(z + step)) - self.height(self._colour(z - step))) / (
                    2 * STEP
                )
        return points.value(self.beta), gradient

    def _weighed(self, shape: Gaussian, setting: np.ndarray) -> Peak:
        """A curvature can promise mass that is not there, so the mass is found by importance sampling."""
        z = np.r_[np.zeros((1, self.k)), self.rng.standard_normal((TRIAL_DRAWS if self.k else 0, self.k))]
        heights = self.height(np.c_[shape.colour(z), np.tile(setting, (len(z), 1))])
        if not self.k:
            return Peak(shape, setting, heights[0], heights[0], 0.0)
        squares = np.sum(z[1:] ** 2, axis=1)
        ratios = heights[1:] + (squares + self.k * np.log(2 * np.pi)) / 2 + shape.log_det
        ratios = np.sort(np.where(squares < reach(self.k), ratios, -np.inf))[:-TRIMMED]
        shares = np.exp(log_softmax(ratios))
        error = np.sqrt(max(shares @ shares - 1 / shares.size, 0.0))
        return Peak(shape, setting, heights[0], logsumexp(ratios) - np.log(TRIAL_DRAWS), error)

    def _fit(self, z: np.ndarray) -> list[Gaussian | None]:
        """Past the limit of a dense curvature, a peak is taken to have the draws' shape."""
        if self.k > DENSE_LIMIT:
            return [Gaussian(y[: self.k], self.frame.root) for y in self._colour(z)]
        return [shape and self._coloured(shape) for shape in fit_peaks(self._whitened, z, self.k)]

    def _coloured(self, shape: Gaussian) -> Gaussian:
        return Gaussian(self.frame.colour(shape.mean[None])[0], self.frame.matrix @ shape.root)

    def _crest(self, z: np.ndarray) -> Peak | None:
        """The top of a ridge that bends too much for a fit, if it has mass and no draws. Its mass is a lower bound."""
        if self.target.discrete.size or not (shape := laplace(self._whitened, z, np.ones(self.k))):
            return None
        peak = self._weighed(self._coloured(shape), z[self.k :])
        if peak.log_mass < self.log_z + np.log(CREST_SHARE) or peak.squared_distance(self.draws).min() < reach(self.k):
            return None
        return self._peak_at(peak.shape, peak.setting)

    def _on(self, peak: Peak, y: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Which points are on this peak, and not on a spike of their own upon it."""
        return (peak.squared_distance(y) < self.k / 2 + 1) & (heights < peak.top)

    def _peak_at(self, shape: Gaussian, setting: np.ndarray) -> Peak:
        """The known peak that a fit has found again, or else a new one."""
        y = np.r_[shape.mean, setting][None]
        for peak in self.peaks:
            if abs(peak.shape.log_det - shape.log_det) < 1 and peak.squared_distance(y)[0] < 1:
                return peak
        self.peaks.append(self._weighed(shape, setting))
        return self.peaks[-1]

    @np.errstate(all="ignore")
    def explore(self, starts: np.ndarray) -> list[Peak | None]:
        """Climb from each point. Returns the peak that each reached; None for the draws' own, or for no peak."""
        k, target = self.k, self.target
        z, heights = climb(self._whitened, self._whiten(starts), CLIMB_STEPS if k else 0, CLIMB_TOLERANCE)
        y, reached = self._colour(z), np.full(len(z), None)
        central = (np.sum(z**2, axis=1) < CENTRAL * k) & (heights < self.ceiling) & (not target.discrete.size)
        left = np.array([i for i in np.argsort(-heights) if np.isfinite(heights[i]) and not central[i]], dtype=int)

        def claim(peak: Peak, left: np.ndarray) -> np.ndarray:
            on = self._on(peak, y[left], heights[left])
            reached[left[on]] = peak
            return left[~on]

        for peak in self.peaks:
            left = claim(peak, left) if left.size else left
        work = (2 * k + 1) * target.density.cost + k**3 / 10
        fits = max(FIT_BUDGET / work, LEAST_WASTED)
        waste, batch = np.clip(WASTE_BUDGET / work, LEAST_WASTED, MOST_WASTED), 1
        while left.size and fits > 0 and waste > 0:
            tried, left, known = left[:batch], left[batch:], len(self.peaks)
            for i, shape in zip(tried, self._fit(z[tried]), strict=True):
                reached[i] = self._peak_at(shape, y[i, k:]) if shape else self._crest(z[i])
            for peak in self.peaks[known:]:
                left = claim(peak, left)
            gained = len(self.peaks) - known
            fits, waste = fits - batch, waste - max(batch - 2 * gained, 0)
            batch = int(max(1, min(2 * batch, fits, waste + 2 * gained)))
        return list(reached)

    def heaviest(self) -> list[Peak]:
        """The peaks by falling mass, without those that are negligible beside the first."""
        ordered = sorted((peak for peak in self.peaks if np.isfinite(peak.log_mass)), key=lambda peak: -peak.log_mass)
        return [peak for peak in ordered if peak.log_mass > ordered[0].log_mass + np.log(NEGLIGIBLE)]


def mixture_of(peaks: list[Peak]) -> GaussianMixture:
    """Of the heaviest of these peaks, in proportion to their masses."""
    kept = peaks[:PROPOSED]
    return GaussianMixture(tuple(peak.shape for peak in kept), log_softmax([peak.log_mass for peak in kept]))


class SettingsMixture:
    """A proposal for free and discrete coordinates together: a setting, and then a point at one of its peaks."""

    def __init__(self, peaks: list[Peak]) -> None:
        self.k = peaks[0].shape.mean.size
        self.settings, index = np.unique([peak.setting for peak in peaks], axis=0, return_inverse=True)
        groups: list[list[Peak]] = [[] for _ in self.settings]
        for i, peak in zip(index, peaks, strict=True):
            groups[i].append(peak)
        self.mixtures = [mixture_of(group) for group in groups]
        self.log_weights = log_softmax([logsumexp(np.array([peak.log_mass for peak in group])) for group in groups])

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """−∞ at any other setting."""
        out, count = np.full(len(y), -np.inf), len(self.settings)
        index = np.unique(np.r_[self.settings, y[:, self.k :]], axis=0, return_inverse=True)[1]
        for i in np.flatnonzero(np.isin(index[:count], index[count:])):
            rows = index[count:] == index[i]
            out[rows] = self.log_weights[i] + self.mixtures[i].log_density(y[rows, : self.k])
        return out

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        labels = choose(self.log_weights, size, rng)
        y = np.c_[np.empty((size, self.k)), self.settings[labels]]
        for i, count in zip(*np.unique(labels, return_counts=True), strict=True):
            y[labels == i, : self.k] = self.mixtures[i].sample(count, rng)
        return y
