"""Histograms with equal bins: a code for their number, then one for their masses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from infocomp.classes import priors
from infocomp.classes.densities.base import LineProblem, taken_from_data
from infocomp.classes.densities.irregular import tail_pieces
from infocomp.classes.densities.posterior import DensityPosterior, Partition
from infocomp.classes.multinomial import Counts
from infocomp.core import two_stage
from infocomp.core.arrays import Listing
from infocomp.core.run import Run
from infocomp.laws.boxes import Pieces
from infocomp.numerics.logspace import choose, times


def bin_counts(model: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of bins in the class, and their log prior."""
    bins = np.arange(1, min(int(5 * n ** (1 / 3)) + 1, 1000) + 1) if isinstance(model.bins, str) else model.bins
    return bins, -priors.integer_code_length(bins, model.code) if bins.size > 1 else np.zeros(1)


@dataclass(eq=False)
class EqualProblem(LineProblem):
    model: Any

    def __post_init__(self) -> None:
        # A refit keeps the size of the whole sample, and data in chunks are only sampled so far.
        self.size = self.grid.data.size if len(self.x) else self.record.n
        self.sample_size = self.model.sample_size or self.size
        self.open = np.isinf(self.grid.support)
        if self.open.any():
            self.record = replace(self.record, prior_uses_data=taken_from_data(["range"]))
        self.bins, self.log_prior_of_bins = bin_counts(self.model, self.sample_size)
        # An open side keeps about the mass that one more observation would have.
        self.tail = 0.5 / (self.size + 1)

    @cached_property
    def edges(self) -> list[np.ndarray]:
        """For each number of bins. Rounded data move them to the borders of its cells, which prevents a comb."""
        data, support = self.grid.data, self.grid.support
        ends = data.values[[0, -1]]
        margins = data.step_at(ends) / 2 if data.rounding else (np.ptp(ends) or self.line.scale) / (self.size + 1)
        low, high = np.where(self.open, ends + margins * np.array([-1, 1]), support)
        return [
            np.unique(np.r_[low, data.snapped(np.linspace(low, high, k + 1)[1:-1]).clip(low, high), high])
            for k in self.bins
        ]

    def solved(self, lam: float, estimator: str, run: Run) -> DensityPosterior:
        grid, line, inside = self.grid, self.line, 1 - self.tail * self.open.sum()
        counts = [np.diff(grid.data.below(edges, grid.support[1])) for edges in self.edges]
        rows = [self.model.coder.fit(Counts.dense(c[None]), lam, estimator, self.sample_size) for c in counts]
        offsets = [c @ (np.log(inside) - np.log(np.diff(edges))) for c, edges in zip(counts, self.edges, strict=True)]
        mean_log_lik, kl = np.array(
            [(row.mean_log_lik[0] + offset, row.kl[0]) for row, offset in zip(rows, offsets, strict=True)]
        ).T
        log_weights, complexity = two_stage.RULES[estimator](lam, self.log_prior_of_bins, mean_log_lik, kl)
        run = self.model.coder.run(estimator, run)
        coordinates: list[Any] = [(line,), *grid.tail_coordinates]

        def pieces(k: int, masses: np.ndarray, owners: np.ndarray, share: float = 1.0) -> list[Pieces]:
            t, size = line.forward(self.edges[k])[:, None], masses.size
            left, right = np.tile(t[:-1], (owners.size, 1)), np.tile(t[1:], (owners.size, 1))
            owner, ones = np.repeat(owners, len(t) - 1), np.ones(owners.size)
            flat = np.empty((size, 1, 0))
            parts = [Pieces(coordinates, 0 * owner, left, right, flat, share * inside * masses.ravel(), owner)]
            for side in np.flatnonzero(self.open).tolist():
                edge = self.edges[k][-side] * ones
                parts.append(tail_pieces(grid, coordinates, side, edge, share * self.tail * ones, owners, 0))
            return parts

        which = choose(log_weights, run.size, run.rng)
        log_lik = np.zeros(run.size)
        mean = []
        drawn = []
        for k in np.flatnonzero(log_weights > -30).tolist():
            mean += pieces(k, rows[k].mean(), np.zeros(1, dtype=int), np.exp(log_weights[k]))
        for k in np.unique(which):
            owners = np.flatnonzero(which == k)
            log_masses = rows[k].draw(np.zeros(owners.size, dtype=int), run.rng)
            drawn += pieces(k, np.exp(log_masses), owners)
            log_lik[owners] = times(counts[k], log_masses).sum(axis=1) + offsets[k]
        found = DensityPosterior.of(self, complexity, mean, drawn, {"bins": self.bins[which]}, log_lik, run)
        found.listing = Listing(self.bins, self.log_prior_of_bins, log_weights)
        if estimator == "mdl":
            found.partition = Partition(self.edges[int(log_weights.argmax())])
        return self.model.coder.marked(found)
