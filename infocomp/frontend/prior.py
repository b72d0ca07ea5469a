"""Draws from a model's prior, and the prior's total mass.

Most terms integrate to one and can be drawn from in order. The rest (ordered variables, Potentials, densities
without their constant) form, with their ancestors, a *block*. Only the block is sampled and normalised
numerically; everything else is drawn given it.
"""

from functools import cached_property

import numpy as np

from infocomp.core.doubts import Doubt, Kind, explain, kinds
from infocomp.core.run import Run
from infocomp.frontend.graph import Graph
from infocomp.frontend.targets import compile_target
from infocomp.samplers import nuts, smc
from infocomp.samplers.target import Prior, Sample

POOL = 256
# The draws of a chain for the block, at a first try and after slow mixing.
BLOCK_DRAWS = (4000, 12_000)


class ModelPrior(Prior):
    """The prior of one compiled model. Its own randomness has a fixed seed, so it can be cached."""

    def __init__(self, graph: Graph, w: np.ndarray) -> None:
        self.graph, self.terms, self.w = graph, graph.terms, w
        self.block = self.terms.parents([*self.terms.unnormalised, *self.terms.prior_potentials])

    def _forward(self, fixed: list, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the other variables, with those `fixed` at the initial point."""
        return self.graph.draw(fixed, np.tile(self.graph.origin, (size, 1)), self.w, rng)

    @cached_property
    def _trial(self) -> np.ndarray:
        """Forward draws, after adding to the block each variable whose transform excludes some of them."""
        while True:
            try:
                x = self._forward(self.block, POOL, np.random.default_rng(0))
            except ValueError as error:
                if (failing := self.graph.failing()) or self.graph.continuous.size < self.graph.origin.size:
                    cause = (
                        f"At the initial point the terms that fail are {failing}." if failing else "Bound its prior."
                    )
                    raise ValueError(
                        f"A draw from the prior has a parameter that is NaN or out of range. {cause}"
                    ) from error
                # The density is zero there, as for a scale with a normal prior, so the whole prior needs normalising.
                self.block = list(self.terms.model.free_RVs)
                continue
            # NaN marks a value outside a transform's range; ±inf is only overflow, and spoils what follows.
            first = np.argmax(~np.isfinite(x), axis=1)
            outside = first[np.isnan(x[np.arange(POOL), first])]
            rvs = self.terms.model.free_RVs
            cut = [
                rv
                for rv, slot in zip(rvs, self.graph.layout, strict=True)
                if rv not in self.block
                and getattr(self.terms.model.rvs_to_transforms[rv], "name", "simplex") != "simplex"
                and ((slot.start <= outside) & (outside < slot.span.stop)).any()
            ]
            if not cut:
                return x
            self.block = self.terms.parents([*self.block, *cut])

    def _sample_block(self, run: Run) -> Sample | None:
        if any(not rv.dtype.startswith("float") for rv in self.block):
            if any(rv in self.terms.unnormalised for rv in self.block):
                return None
            # Only Potentials stand between forward draws and the prior, so they are annealed in.
            target = compile_target(self.graph, self.block, self.terms.prior_potentials, self.w)
            x = self._forward([], smc.population_size(run), run.rng)
            *_, population = smc.anneal(target, x, [1.0], run)
            return smc.finish(population, [])
        target = compile_target(self.graph, [*self.block, *self.terms.prior_potentials], [], self.w)
        starts = target.starting_points(1.0, run.rng, lambda: self._forward([], POOL, run.rng))
        return nuts.assess_and_retry(nuts.sample_with_pilot(target, 1.0, starts, run), run)

    @cached_property
    def _normalised(self) -> tuple[Sample | None, str]:
        constrained = self.terms.parents(self.terms.prior_potentials)
        if flat := [rv.name for rv in self.terms.flat if rv not in constrained]:
            return None, f"The prior of {', '.join(map(repr, flat))} is improper, so KL and ln Z do not exist."
        self._trial  # noqa: B018  (settles the block)
        if not self.block and not self.terms.prior_potentials:
            return None, ""
        if not self.block:
            return None, "A prior Potential depends on no variable. Remove it: it cancels from the posterior."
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

    @property
    def log_mass(self) -> tuple[float, float]:
        sample, failure = self._normalised
        return (np.nan, np.nan) if failure else (0.0, 0.0) if sample is None else sample.log_z

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        sample = self._normalised[0]
        if sample is None:
            return self._forward([], size, rng)
        rows = rng.choice(len(sample.points), size, replace=size > len(sample.points))
        return self.graph.draw(self.block, sample.target.centred(sample.points[rows]), self.w, rng)

    @cached_property
    def pool(self) -> np.ndarray:
        """Only the initial point if the prior is improper."""
        if self.doubts:
            return self.graph.origin[None]
        return self.draw(POOL, np.random.default_rng(0)) if self.block else self._trial
