"""Search a posterior for mass that a sample has missed.

Climbs from draws of the prior come first. If they all end on peaks that others reach too, the search is over. The share
that end on a peak of their own is the chance that one more would find a new one (Good 1953). Where that is high, the
search goes on in independent *expeditions*, which also scan along lines, until they agree on the heavy peaks.
"""

from collections import Counter

import numpy as np
from scipy.special import gammaln

from infocomp.core.doubts import Doubt, Kind
from infocomp.numerics.logspace import log_mean_exp, logsumexp
from infocomp.samplers.lines import FIRST_POINTS, Lines, spread_like
from infocomp.samplers.peaks import SHOWN_DRAWS, Landscape, Peak, reach
from infocomp.samplers.target import Prior, Sample

# The search makes at least this many climbs, and more while they cost less than this many operations a step in all.
LEAST_CLIMBS, CLIMB_BUDGET = 48, 20_000
# This many more start from the sample's own draws.
OWN_CLIMBS = 8
# A landscape is rugged if this share of the climbs end on a peak of their own.
LONELY_SHARE = 0.02
# The fewest and the most expeditions. Each climbs from the best of this many times as many points.
LEAST_EXPEDITIONS, MOST_EXPEDITIONS, CANDIDATES = 2, 12, 16
# An expedition scans all axes up to this many times, from the best peak that it has; or as many axes as this buys.
SCANS, SCAN_BUDGET = 3, 3e7
# An axis with many summits is also scanned through this many other peaks.
OTHER_LINES = 4
# Two expeditions must each find a peak with this share of the mass, and the last may add no more than this share.
HEAVY_SHARE, NEW_SHARE = 0.1, 0.02
# Peaks with this share of the best one's mass have their discrete neighbours tried, up to this many and this cost.
PROMISING, MOST_NEIGHBOURS, NEIGHBOUR_BUDGET = 1e-5, 1024, 2e6
# A peak's share of the draws may be this many errors below its share of the mass. Every so-manieth draw counts.
SHORTFALL_ERRORS, THINNING = 3.5, 10
# Peaks with less than this share of the mass are judged together, and this many of them at most.
SMALL_SHARE, JUDGED_PEAKS = 0.01, 256
# The mean likelihood of prior draws is unbiased for Z, so by Markov's inequality it is seldom this many nats above it.
SURPRISE = 8
# Up to this dimension, this many points beyond the farthest draw must hold less than this share of the mass.
SHELL_DIMENSION, SHELL_POINTS, SHELL_SHARE = 100, 512, 0.03


class Search:
    """The peaks of a sample's density. `known` are further points to climb from, in the model's own parametrisation."""

    def __init__(
        self, sample: Sample, prior: Prior, known: np.ndarray | None = None, climbs: int | None = None
    ) -> None:
        target = self.target = sample.target
        self.landscape, self.sample = Landscape(sample), sample
        self.climbs = climbs or max(LEAST_CLIMBS, CLIMB_BUDGET // target.density.cost)
        pool = target.place(prior.pool)
        self.prior_log_z = log_mean_exp(sample.beta * pool.log_lik) + prior.log_mass[0]
        pool = pool[pool.usable(sample.beta)]
        self.pool, self.expeditions = pool.x[:, target.moving], 0
        self.lines = Lines(self.landscape, self.pool)
        self.neighbours_left = min(MOST_NEIGHBOURS, NEIGHBOUR_BUDGET // target.density.cost)
        self.tried: set[bytes] = set()
        # A quarter of the climbs start from the most likely draws of the prior, and the rest from arbitrary ones.
        likely = np.argsort(-pool.log_lik)[: self.climbs // 4]
        first = self.pool[np.union1d(likely, np.arange(min(self.climbs - likely.size, len(pool))))]
        own = self.landscape.draws[:: -(-len(self.landscape.draws) // OWN_CLIMBS)]
        given = own[:0] if known is None else target.place(known).x[:, target.moving]
        reached = self.landscape.explore(np.r_[first, own, given])
        self._credit(reached[: len(first)])
        visits = Counter(peak for peak in reached if peak)
        self.rugged = sum(count == 1 for count in visits.values()) > LONELY_SHARE * len(reached) and len(pool) > 1
        self._try_neighbours()

    def _credit(self, reached: list[Peak | None]) -> list[Peak]:
        peaks = [peak for peak in reached if peak]
        for peak in peaks:
            peak.expeditions.add(self.expeditions)
        return peaks

    def _neighbours(self, peak: Peak) -> np.ndarray:
        """The peak with one discrete coordinate changed: to each other level, or up and down by one."""
        rows: list[np.ndarray] = []
        for j, levels in enumerate(self.target.levels):
            for value in range(levels) if levels else peak.setting[j] + np.array([-1, 1]):
                setting = peak.setting.copy()
                setting[j] = value
                if len(rows) < self.neighbours_left and setting.tobytes() not in self.tried:
                    self.tried.add(setting.tobytes())
                    rows.append(np.r_[peak.shape.mean, setting])
        self.neighbours_left -= len(rows)
        return np.reshape(rows, (-1, self.target.moving.size))

    def _try_neighbours(self) -> None:
        """Best first. The free coordinates climb anew at each setting, which a sampler's own moves cannot do."""
        while self.target.discrete.size and self.neighbours_left > 0:
            peaks = self.landscape.heaviest()
            waiting = [p for p in peaks if not p.expanded and p.log_mass > peaks[0].log_mass + np.log(PROMISING)]
            if not waiting:
                return
            chosen = waiting[: max(1, self.climbs // (2 * self.target.discrete.size))]
            for peak in chosen:
                peak.expanded = True
            self.landscape.explore(np.concatenate([self._neighbours(peak) for peak in chosen]))

    def _expedition(self) -> None:
        """Climb from fresh points, then scan through the best peak, for as long as that leads to a better one."""
        landscape, target, rng = self.landscape, self.target, self.landscape.rng
        self.expeditions += 1
        fresh = np.column_stack([spread_like(axis, rng.random(CANDIDATES * self.climbs)) for axis in self.pool.T])
        fresh[:, landscape.k :] = fresh[:, landscape.k :].round()
        found = self._credit(landscape.explore(fresh[np.argsort(-landscape.height(fresh))[: self.climbs // 2]]))
        # Neighbours cover the coordinates whose levels are known.
        axes = np.r_[np.arange(landscape.k), landscape.k + np.flatnonzero(target.levels == 0)]
        affordable, best = int(max(2, SCAN_BUDGET / (FIRST_POINTS * target.density.cost))), None
        for _ in range(SCANS if axes.size else 0):
            last, best = best, max(found, key=lambda peak: peak.log_mass, default=None)
            if best is None or best is last:
                break
            summits = [self.lines.scan(best.point, axis) for axis in rng.permutation(axes)[:affordable]]
            found += self._credit(landscape.explore(np.concatenate(summits)))
        # What a line shows depends on where it passes, as a period's peak does on the phase.
        others = sorted(dict.fromkeys(found), key=lambda peak: -peak.log_mass)[1 : 1 + OTHER_LINES]
        summits = [self.lines.scan(peak.point, axis) for axis in list(self.lines.sizes) for peak in others]
        if summits:
            self._credit(landscape.explore(np.concatenate(summits)))
        self._try_neighbours()

    def _log_total(self) -> float:
        masses = np.array([-np.inf, *(peak.log_mass for peak in self.landscape.heaviest())])
        return max(logsumexp(masses), self.sample.log_z[0])

    def _unconfirmed(self) -> bool:
        """Whether a heavy peak was found only by luck, so that a heavier one may be left."""
        if self.target.discrete.size:
            return False
        least = self._log_total() + np.log(HEAVY_SHARE)
        return any(peak.log_mass > least and len(peak.expeditions) < 2 for peak in self.landscape.peaks)

    def go_on(self) -> list[Doubt]:
        """Search a rugged landscape until expeditions agree. Returns a doubt if they never do."""
        while self.rugged and self.expeditions < MOST_EXPEDITIONS:
            before = self._log_total()
            self._expedition()
            gained = self._log_total() - before > NEW_SHARE
            self.rugged = self.expeditions < LEAST_EXPEDITIONS or gained or self._unconfirmed()
        if self.lines.resolved and not (self.rugged and self._unconfirmed()):
            return []
        message = (
            "The posterior has more peaks than the search could visit, so a heavier one may be left. "
            "Narrow the prior of the variable that makes them, such as a period."
        )
        return [Doubt(Kind.UNSETTLED_SEARCH, message)]

    def known(self) -> np.ndarray:
        """The heaviest peaks in the model's own parametrisation, for another search to start from."""
        y = np.reshape([peak.point for peak in self.landscape.heaviest()], (-1, self.pool.shape[1]))
        return self.target.centred(self.landscape.evaluate(y[: self.climbs]))

    def shortfall(self, sample: Sample) -> tuple[bool, float]:
        """Whether peaks have clearly fewer draws than their mass is due, and the share of mass in those with none."""
        (log_z, error), size = sample.log_z, len(sample.points) / THINNING
        peaks = self.landscape.heaviest()[:JUDGED_PEAKS]
        if not peaks:
            return False, 0.0
        draws, k = sample.points[:: max(1, len(sample.points) // SHOWN_DRAWS)], self.landscape.k
        within = np.array([peak.squared_distance(draws.x[:, self.target.moving]) < reach(k) for peak in peaks])
        # Draws in a spike are within the reach of the hill that it stands on, but far above it.
        below = draws.value(sample.beta) < np.array([[peak.top] for peak in peaks])
        seen, visited = within.mean(axis=1), (within & below).any(axis=1)
        due = np.exp([min(peak.log_mass - log_z - 2 * np.hypot(peak.error, error), 1.0) for peak in peaks])
        small, unseen = due < SMALL_SHARE, float(due[~visited].sum())
        # The arcsine gives every share the same error. A peak that outweighs Z shows by itself that Z is too small.
        shares = np.array([np.r_[share, share[small].sum()] for share in (due, seen)])
        angles = np.arcsin(np.sqrt(shares.clip(max=1)))
        short = 2 * np.sqrt(size) * (angles[0] - angles[1]) > SHORTFALL_ERRORS
        return bool((short & (shares[0] > shares[1] + SMALL_SHARE / 2)).any() or due.max() > 1 + SMALL_SHARE), unseen

    def _log_mass_beyond(self, sample: Sample) -> float:
        """Outside the sphere that holds the draws. Draws inside a spike do not show the wide hill that it stands on."""
        landscape, k = self.landscape, self.landscape.k
        if self.target.discrete.size or k > SHELL_DIMENSION or not len(self.pool):
            return -np.inf
        draws = sample.points.x[:, self.target.moving]
        near, far = (np.log(np.linalg.norm(landscape.frame.whiten(y), axis=1)) for y in (draws, self.pool))
        width = np.quantile(far, 0.9) - near.max()
        if not 0 < width < np.inf:
            return -np.inf
        log_radius = near.max() + width * (np.arange(SHELL_POINTS) + 0.5) / SHELL_POINTS
        z = landscape.rng.standard_normal((SHELL_POINTS, k))
        z *= (np.exp(log_radius) / np.linalg.norm(z, axis=1))[:, None]
        log_sphere = np.log(2) + k / 2 * np.log(np.pi) - gammaln(k / 2)
        ratios = landscape.height(landscape.frame.colour(z)) + k * log_radius + log_sphere + np.log(width)
        return log_mean_exp(np.sort(ratios)[:-1]) + landscape.frame.log_det

    def missed(self, sample: Sample) -> list[Doubt]:
        """What speaks for mass that these draws, and their ln Z, lack."""
        log_z = sample.log_z[0]
        beyond = self._log_mass_beyond(sample) > log_z + np.log(SHELL_SHARE)
        if self.shortfall(sample)[0] or beyond or self.prior_log_z > log_z + SURPRISE:
            return [Doubt(Kind.MISSED_MODE, "A search from the prior found a mode that has too few of the draws.")]
        return []

    def judge(self, sample: Sample) -> None:
        """Add its doubts to a sample. Peaks too light to be missed still count in the error of ln Z."""
        sample.doubts += self.missed(sample)
        if not self.target.discrete.size:
            sample.log_z = (
                sample.log_z[0],
                float(np.hypot(sample.log_z[1], min(self.shortfall(sample)[1], SMALL_SHARE))),
            )
