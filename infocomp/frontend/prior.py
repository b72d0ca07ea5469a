"""Draws from a model's prior, and the prior's total mass.

Most terms integrate to one and can be drawn from in order. The rest (ordered variables, Potentials, densities
without their constant) form, with their ancestors, a *block*. Only the block is sampled and normalised
numerically; everything else is drawn given it. Where the only flaw is that some draws are impossible, as when a
parameter can be out of range, those are rejected, and the mass is the share that is left.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from infocomp.core.doubts import Doubt, Kind, explain, kinds
from infocomp.core.run import Run
from infocomp.frontend.graph import Graph
from infocomp.frontend.targets import compile_target
from infocomp.samplers import independence, nuts, routes, smc
from infocomp.samplers.diagnosis import ROUNDING
from infocomp.samplers.target import Prior, Sample, Target

POOL = 256
# This many draws of zero density are traced to their variable.
LOOKED_INTO = 4
# Rejection is used up to this share of impossible draws. This many accepted draws measure the mass.
MOST_REJECTED, MASS_DRAWS = 0.8, 8000
# The draws of a chain for the block, at a first try and after slow mixing.
BLOCK_DRAWS = (4000, 12_000)


class ModelPrior(Prior):
    """The prior of one compiled model. Its own randomness has a fixed seed, so it can be cached."""

    def __init__(self, graph: Graph, w: np.ndarray, target: Callable[[], Target]) -> None:
        self.graph, self.terms, self.w, self._target = graph, graph.terms, w, target
        self._rejects = False
        self.block = self.terms.parents([*self.terms.unnormalised, *self.terms.prior_potentials])

    def _forward(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.graph.draw([], np.tile(self.graph.origin, (size, 1)), self.w, rng)

    def _given_block(self, sample: Sample, size: int, rng: np.random.Generator) -> np.ndarray:
        rows = rng.choice(len(sample.points), size, replace=size > len(sample.points))
        return self.graph.draw(self.block, sample.target.centred(sample.points[rows]), self.w, rng)

    def _outside(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, the variable whose transform excludes it, or −1; and whether it is far from any overflow."""
        graph, model = self.graph, self.terms.model
        owners = np.repeat(np.arange(len(graph.layout)), [slot.size for slot in graph.layout])
        kinds = np.array([getattr(model.rvs_to_transforms[rv], "name", "") for rv in model.free_RVs])[owners]
        # NaN marks a value outside a transform's range. Overflow is no fault, and spoils what follows.
        odd = ~np.isfinite(x) | ((kinds != "") & (np.abs(x) > ROUNDING))
        first = np.argmax(odd, axis=1)
        excluded = np.isnan(x[np.arange(len(x)), first]) & (kinds[first] != "simplex")
        return np.where(excluded, owners[first], -1), ~odd.any(axis=1)

    def _impossible(self, x: np.ndarray) -> np.ndarray:
        """Which draws have no density."""
        owners, ordinary = self._outside(x)
        if all(self.terms.parents([rv]) == [rv] for rv in self.terms.model.free_RVs):
            return owners >= 0
        return (owners >= 0) | (ordinary & np.isneginf(self._target().lenient().place(x).value(0)))

    def _losing_mass(self, x: np.ndarray) -> list[Any]:
        """The variables outside the block that make some of these draws impossible."""
        x, rvs = x[self._impossible(x)], self.terms.model.free_RVs
        owners = self._outside(x)[0]
        found = [rvs[i] for i in np.unique(owners[owners >= 0])]
        found += [self.graph.excluded_by(row) for row in x[owners < 0][:LOOKED_INTO]]
        return [rv for rv in found if rv is not None and rv not in self.block]

    def _accepted(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """This many possible draws, and the share of all draws that were."""
        kept, tried = np.empty((0, self.graph.origin.size)), 0
        while len(kept) < size:
            x = self._forward(size, rng)
            kept, tried = np.r_[kept, x[~self._impossible(x)]], tried + size
        return kept[:size], len(kept) / tried

    def _trial(self, sample: Sample | None) -> np.ndarray | None:
        """Draws given the block, or given its initial point. None if they showed that the block must grow."""
        graph, rng = self.graph, np.random.default_rng(0)
        try:
            origins = np.tile(graph.origin, (POOL, 1))
            x = self._given_block(sample, POOL, rng) if sample else graph.draw(self.block, origins, self.w, rng)
        except ValueError as error:
            if (failing := graph.failing()) or graph.continuous.size < graph.origin.size:
                cause = f"At the initial point the terms that fail are {failing}." if failing else "Bound its prior."
                raise ValueError(
                    f"A draw from the prior has a parameter that is NaN or out of range. {cause}"
                ) from error
            # The density is zero there, as for a scale with a normal prior, so the whole prior needs normalising.
            self.block = list(self.terms.model.free_RVs)
            return None
        if cut := self._losing_mass(x):
            self._rejects = not self.block and self._impossible(x).mean() < MOST_REJECTED
            self.block = self.terms.parents([*self.block, *cut])
        return None if cut else x

    def _sample_block(self, run: Run) -> Sample | None:
        if any(not rv.dtype.startswith("float") for rv in self.block):
            if any(rv in self.terms.unnormalised for rv in self.block):
                return None
            # Only Potentials stand between forward draws and the prior, so they are annealed in.
            target = compile_target(self.graph, self.block, self.terms.prior_potentials, self.w)
            x = self._forward(smc.population_size(run), run.rng)
            *_, population = smc.anneal(target, x, [1.0], run)
            return smc.finish(population, [])
        target = compile_target(self.graph, [*self.block, *self.terms.prior_potentials], [], self.w)
        starts = target.starting_points(1.0, run.rng, lambda: self._forward(POOL, run.rng))
        cheap = routes.from_peak(target, 1.0, starts, run) if independence.applies(target, run) else None
        return cheap or nuts.assess_and_retry(nuts.sample_with_pilot(target, 1.0, starts, run), run)

    @cached_property
    def _normalised(self) -> tuple[Sample | None, str, np.ndarray]:
        """Draws of the block; why the prior is not proper, if it is not; and the pool."""
        constrained, origin = self.terms.parents(self.terms.prior_potentials), self.graph.origin[None]
        if flat := [rv.name for rv in self.terms.flat if rv not in constrained]:
            return None, f"The prior of {', '.join(map(repr, flat))} is improper, so KL and ln Z do not exist.", origin
        if self.terms.prior_potentials and not self.block:
            return None, "A prior Potential depends on no variable. Remove it: it cancels from the posterior.", origin
        while True:
            if (pool := self._trial(None)) is None:
                if self._rejects:
                    return None, "", self._accepted(POOL, np.random.default_rng(0))[0]
                continue
            if not self.block:
                return None, "", pool
            sample, failure = self._normalise_block()
            if failure:
                return None, failure, origin
            if (pool := self._trial(sample)) is not None:
                return sample, "", pool

    def _normalise_block(self) -> tuple[Sample | None, str]:
        for draws in BLOCK_DRAWS:
            sample = self._sample_block(Run(draws=draws, rng=np.random.default_rng(0), progressbar=False))
            if sample is not None and not sample.doubts:
                return sample, ""
            if sample is None or kinds(sample.doubts) != {Kind.SLOW_MIXING}:
                break
        names = ", ".join(repr(rv.name) for rv in self.block)
        cause = explain(sample.doubts) if sample else "It mixes discrete variables with unnormalised ones."
        unknown = f"The prior of {names} could not be normalised and may be improper, so KL and ln Z are unknown."
        return None, f"{unknown} {cause}"

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        return (Doubt(Kind.IMPROPER_PRIOR, self._normalised[1]),) if self._normalised[1] else ()

    @cached_property
    def log_mass(self) -> tuple[float, float]:
        sample, failure, _ = self._normalised
        if self._rejects:
            share = self._accepted(MASS_DRAWS, np.random.default_rng(1))[1]
            return float(np.log(share)), float(np.sqrt((1 - share) / MASS_DRAWS))
        return (np.nan, np.nan) if failure else (0.0, 0.0) if sample is None else sample.log_z

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        sample = self._normalised[0]
        if self._rejects:
            return self._accepted(size, rng)[0]
        return self._forward(size, rng) if sample is None else self._given_block(sample, size, rng)

    @property
    def pool(self) -> np.ndarray:
        """Only the initial point if the prior is improper."""
        return self._normalised[2]
