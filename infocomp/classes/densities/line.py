"""Irregular partitions of the line: search them, and gather what was found into a posterior."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from infocomp.classes.densities import search
from infocomp.classes.densities.base import LineProblem
from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.heaps import AtomMasses, Heaping
from infocomp.classes.densities.irregular import Partitions
from infocomp.classes.densities.posterior import DensityPosterior, Partition, Stems
from infocomp.classes.densities.smoothing import without_steps
from infocomp.core import two_stage
from infocomp.core.quantities import APPROXIMATION, BOUND, Complexity
from infocomp.core.run import Run
from infocomp.laws.boxes import Coordinate, Pieces
from infocomp.numerics.logspace import choose
from infocomp.numerics.threads import threaded


class IrregularProblem(LineProblem):
    """Only cuts near where the data want them are searched, against the prior over all cuts: a restricted fit."""

    @cached_property
    def heaping(self) -> tuple[Heaping, Grid, Coordinate] | None:
        """Polynomials set heaps and atoms apart, unless the rounding is stated. The rest has a grid of its own."""
        model = self.model
        applies = model.prior.sd.size and model.resolution is None and not model.cells and len(self.x)
        if not applies or not (found := Heaping.of(self.grid)):
            return None
        return found, *model.grid(found.split(self.grid.data)[0], origin=self.columns[0].origin, warp=found.warp)[:2]

    def weighted(self, weights: np.ndarray) -> Self:
        other = super().weighted(weights)
        other.heaping = self.heaping
        return other

    def _search(
        self, grid: Grid, line: Coordinate, beta: float, maximise: bool
    ) -> tuple[list[Any], dict[int, Partitions]]:
        prior = self.model.prior
        if not prior.sd.size and not self.model.cells:
            return [line], {0: search.histogram(grid, line, prior, beta, maximise)}
        fixed = grid.support if np.isfinite(grid.support).all() else None
        options = search.coordinates(grid.data, line.centre, line.scale, fixed)
        # The coordinates that sit at the data's extremes would make a prior that was stated in full use the data.
        options = options if fixed or self.model.location is None or self.model.scale is None else options[:2]
        if self.model.cells:
            options = options if prior.sd.size else options[:1]
            return options, search.exhaustive(grid, self.model.cells, options, prior, beta, maximise)
        return options, search.polynomials(grid, options, prior, beta, maximise)

    def _partitions(
        self, grid: Grid, line: Coordinate, beta: float, maximise: bool
    ) -> tuple[list[Any], list[Partitions]]:
        effective = self.model.searched_at(beta, grid.data.dispersion)
        options, found = self._search(grid, line, effective, maximise)
        return options, [fit if effective == beta else search.on_likely_cuts(fit, beta) for fit in found.values()]

    def _searched(self, lam: float, maximise: bool) -> tuple[Grid, list[Any], list[Partitions], AtomMasses | None]:
        """The grid of what is no atom, the coordinates, a fit on those that count, and the atoms."""
        grid, line, atoms = self.grid, self.line, None
        if self.heaping:
            heaping, grid, line = self.heaping
            rest, atoms = heaping.split(self.grid.data, 1 / lam)
            grid = replace(grid, data=rest)
        return grid, *self._partitions(grid, line, 1 / lam, maximise), atoms

    def _drawn(
        self,
        complexity: Complexity,
        mean: list[Pieces],
        shares: dict[Partitions, float],
        coordinates: list[Any],
        atoms: AtomMasses | None,
        run: Run,
    ) -> DensityPosterior:
        """`shares` has the log weight of each coordinate's fit."""
        which = choose(np.array(list(shares.values())), run.size, run.rng)
        drawn, counts, log_lik = [], np.zeros(run.size, dtype=int), np.zeros(run.size)
        for c, fit in enumerate(shares):
            if (owners := np.flatnonzero(which == c)).size:
                parts, counts[owners], log_lik[owners] = fit.draw(coordinates, owners, run.rng)
                drawn += parts
        posterior = DensityPosterior.of(self, complexity, mean, drawn, {"pieces": counts}, log_lik, run)
        if atoms and self.heaping:
            (masses, more), heaping = atoms.draw(run.size, run.rng), self.heaping[0]
            posterior.log_lik += complexity.lam * more
            posterior.stems = Stems(heaping.warp.x, heaping.warp.y, heaping.left, heaping.right, atoms.mean, masses)
        return posterior

    def draws_alone(self, lam: float, run: Run) -> DensityPosterior:
        grid, options, fits, atoms = self._searched(lam, False)
        coordinates = [*((option,) for option in options), *grid.tail_coordinates]
        return self._drawn(Complexity.unknown(lam), [], {fit: fit.log_z for fit in fits}, coordinates, atoms, run)

    def solved(self, lam: float, estimator: str, run: Run) -> DensityPosterior:
        grid, options, fits, atoms = self._searched(lam, estimator == "mdl")
        coordinates = [*((option,) for option in options), *grid.tail_coordinates]
        mean_log_lik = np.array(threaded(Partitions.mean_log_lik, fits))
        kl = mean_log_lik / lam - [fit.log_z for fit in fits]
        if atoms:
            more_log_lik, more_kl = atoms.log_lik_and_kl()
            mean_log_lik, kl = mean_log_lik + lam * more_log_lik, kl + more_kl
        log_weights, complexity = two_stage.RULES[estimator](
            lam, np.full(len(fits), -np.log(len(options))), mean_log_lik, kl
        )
        shares = {fit: share for fit, share in zip(fits, np.exp(log_weights), strict=True) if share > 1e-6}
        mean = [part for parts in threaded(lambda fit: fit.mean(coordinates, shares[fit]), shares) for part in parts]
        best = fits[int(log_weights.argmax())]
        if self.model.prior.sd.size:
            complexity = complexity.labelled(APPROXIMATION)
            if estimator == "gibbs" and not self.model.cells:
                cuts = np.unique(np.concatenate([fit.cuts.x[fit.cut_probability > 1e-6] for fit in fits]))
                mean = [without_steps(Pieces.joined(mean), grid, cuts, best.placed.coordinate, grid.data.total / lam)]
        elif estimator == "gibbs" and not self.model.cells:
            complexity = replace(complexity, log_z=replace(complexity.log_z, kind=BOUND))
        posterior = self._drawn(complexity, mean, dict(zip(fits, log_weights, strict=True)), coordinates, atoms, run)
        posterior.method, posterior.restricted = "sum-product", not self.model.cells
        if estimator == "mdl":
            edges = best.cuts.x[best.best]
            edges = self.heaping[0].edges(edges) if self.heaping else edges
            posterior.method, posterior.partition = "max-product", Partition(edges)
        return posterior
