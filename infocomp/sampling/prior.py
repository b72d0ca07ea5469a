"""Draws from a model's prior, and the prior's total mass.

Most terms integrate to one and can be drawn from in order. The rest (ordered variables, Potentials, densities
without their constant) form, with their ancestors, a *block*. Only the block is sampled and normalised
numerically; everything else is drawn given it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from infocomp.protocol import Run
from infocomp.sampling import nuts, smc
from infocomp.sampling.graph import Graph, random_function
from infocomp.sampling.target import Sample, Target

POOL = 256


def _failing(graph: Graph) -> list[str]:
    """The terms that have no finite density at the initial point."""
    values = graph.at_origin(list(graph.logp.values()), lenient=True)
    return [term.name for term, value in zip(graph.logp, values, strict=True) if not np.isfinite(value).all()]


def starting_points(
    target: Target, beta: float, rng: np.random.Generator, others: Callable[[], np.ndarray]
) -> np.ndarray:
    """Points of positive density: around the model's initial point if possible, or else among `others()`."""
    origin = target.graph.origin
    for reach in (1.0, 0.1, 0.0, None):
        if reach is None:
            x = others()
        else:
            x = np.tile(origin, (64, 1))
            x[:, target.free] += rng.uniform(-reach, reach, (64, target.free.size))
        if (usable := target.place(x).usable(beta)).any():
            return x[usable]
    raise ValueError(
        "No starting point has a finite log density and gradient. At the initial point the terms that fail are "
        f"{_failing(target.graph)}. Check that the data are finite and in the likelihood's support, or set initval=."
    )


class Prior:
    """The prior of one compiled model. Its own randomness has a fixed seed, so it can be cached."""

    def __init__(self, target: Target) -> None:
        self.target, self.graph, self.terms = target, target.graph, target.graph.terms
        self.block = self.terms.parents([*self.terms.unnormalised, *self.terms.prior_potentials])
        self._forward_functions: dict[tuple[Any, ...], Any] = {}

    def _forward(self, fixed: list[Any], given: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each row of `given`, keep the variables `fixed` and draw the others."""
        graph, model = self.graph, self.terms.model
        if len(fixed) == len(model.free_RVs):
            return given
        if tuple(fixed) not in self._forward_functions:
            values = dict(zip(fixed, graph.centred(model.replace_rvs_by_values(fixed)), strict=True))
            (drawn,) = graph.centred([graph.forward(values)])
            self._forward_functions[tuple(fixed)] = random_function([graph.x, graph.w], drawn)
        x = self._forward_functions[tuple(fixed)](rng, given, self.target.w)
        kept = graph.coordinates(fixed)
        x[:, kept] = given[:, kept]
        return x

    @cached_property
    def _trial(self) -> np.ndarray:
        """Forward draws, after adding to the block each variable whose transform excludes some of them."""
        while True:
            try:
                x = self._forward(self.block, np.tile(self.graph.origin, (POOL, 1)), np.random.default_rng(0))
            except ValueError as error:
                if (failing := _failing(self.graph)) or self.target.discrete.size:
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

    @cached_property
    def _block_target(self) -> Target:
        return Target.compile(self.graph, [*self.block, *self.terms.prior_potentials], [], self.target.w)

    def _sample_block(self, run: Run) -> Sample | None:
        if any(not rv.dtype.startswith("float") for rv in self.block):
            if any(rv in self.terms.unnormalised for rv in self.block):
                return None
            # Only Potentials stand between forward draws and the prior, so they are annealed in.
            target = Target.compile(self.graph, self.block, self.terms.prior_potentials, self.target.w)
            x = self._forward([], np.tile(self.graph.origin, (smc.population_size(run), 1)), run.rng)
            *_, population = smc.anneal(target, x, [1.0], run)
            return smc.finish(population, [])
        target = self._block_target.but(cores=run.cores)
        starts = starting_points(target, 1.0, run.rng, lambda: self._forward([], self._trial, run.rng))
        return nuts.persist(nuts.cold(target, 1.0, starts, run), run)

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
        for draws in (4000, 12_000):
            sample = self._sample_block(Run(draws=draws, rng=np.random.default_rng(0), progressbar=False))
            if sample is not None and not sample.doubts:
                return sample, ""
            if sample is None or not all(doubt.startswith(nuts.SLOW) for doubt in sample.doubts):
                break
        names = ", ".join(repr(rv.name) for rv in self.block)
        cause = " ".join(sample.doubts) if sample else "It mixes discrete variables with unnormalised ones."
        return (
            None,
            f"The prior of {names} could not be normalised and may be improper, so KL and ln Z are unknown. {cause}",
        )

    @property
    def failure(self) -> str:
        """Why the prior is not a probability distribution, if it is not."""
        return self._normalised[1]

    @property
    def log_mass(self) -> tuple[float, float]:
        """ln Z(0) and its error."""
        sample, failure = self._normalised
        return (np.nan, np.nan) if failure else (0.0, 0.0) if sample is None else sample.log_z

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of x, in the model's own parametrisation."""
        sample = self._normalised[0]
        if sample is None:
            return self._forward([], np.tile(self.graph.origin, (size, 1)), rng)
        rows = rng.choice(len(sample.points), size, replace=size > len(sample.points))
        return self._forward(self.block, sample.target.centred(sample.points[rows]), rng)

    @cached_property
    def pool(self) -> np.ndarray:
        """A few draws for scouting and for starting; none if the prior is improper."""
        if self.failure:
            return self.graph.origin[None]
        return self.draw(POOL, np.random.default_rng(0)) if self.block else self._trial
