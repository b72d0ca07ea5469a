"""Everything that is compiled from one state of a PyMC model and its data."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pymc.backends.arviz import find_observations
from pytensor.compile.sharedvalue import SharedVariable

from infocomp import checks
from infocomp.core.arrays import Draws, saveable
from infocomp.core.origin import Settings
from infocomp.frontend import operations
from infocomp.frontend.atoms import refuse_free_atoms
from infocomp.frontend.batches.evaluator import Batched
from infocomp.frontend.graph import Graph, Slot, joined, slots, tensor
from infocomp.frontend.labels import Labels
from infocomp.frontend.prior import ModelPrior
from infocomp.frontend.source import Source
from infocomp.frontend.structure import Structure
from infocomp.frontend.targets import compile_target, function_of
from infocomp.frontend.terms import Terms, value_of
from infocomp.samplers.native import Native
from infocomp.samplers.target import Target

# The most numbers that a posterior group may hold: 8 GB.
POSTERIOR_LIMIT = 10**9


class Build:
    """Each part is compiled when first needed. `swappable` lists data that `swapped` can replace."""

    def __init__(self, source: Source, potentials: Mapping[str, str] | None, swappable: Sequence[Any] = ()) -> None:
        self.source, self.potentials = source, potentials
        self.terms = terms = Terms.of(source.model, potentials)
        self._snapshot = {v: v.get_value() for v in terms.data() if isinstance(v, SharedVariable)}
        self._size = len(terms.model.named_vars)
        for rv, values in find_observations(terms.model).items():
            if not values.size:
                raise ValueError(f"The observed data of {rv!r} is empty, or every value is missing.")
        terms.refuse_missing_data()
        refuse_free_atoms(terms)
        self.graph = Graph(terms, swappable)
        self._refuse_placeholders()
        self.labels = Labels(self.graph)
        self.prior_uses_data = source.prior_uses_data or terms.prior_uses_data
        self.variables = {v.name: v for v in [*terms.model.free_RVs, *terms.model.deterministics]}
        swapped = [np.ravel(value_of(v)) for v in swappable]
        self.w = np.concatenate([np.ones(self.graph.n), np.zeros(self.graph.hierarchical.size), *swapped])
        # The rows that are in use.
        self.rows = slice(None)
        self._densities: dict[Any, Batched | Native] = {}
        self._functions: dict[Any, tuple[Batched | Native, list[Slot]]] = {}

    def _refuse_placeholders(self) -> None:
        """Another library's variable may have a log density of 0, and a sampler of its own that knows the real one."""
        for rv in self.terms.model.free_RVs:
            op = rv.owner.op
            custom = operations.CUSTOM & operations.names_of(op)
            if operations.is_black_box(op) and not custom and rv.dtype.startswith("float"):
                density = self.graph.interpreted([self.graph.logp[rv]], lenient=True)
                if not any(density(x)[0].any() for x in self.graph.probe_points):
                    raise ValueError(
                        f"{rv.name!r} is a {type(op).__name__}, whose log density is 0 everywhere. Its prior is "
                        "known only to a sampler of its own, so it has no KL and cannot be tempered here."
                    )

    @property
    def stale(self) -> bool:
        """Whether the model has grown since, or pm.set_data has been called."""
        grown = len(self.terms.model.named_vars) != self._size
        return grown or any(not np.array_equal(value_of(v), old) for v, old in self._snapshot.items())

    def swapped(self, values: Sequence[np.ndarray], rows: int) -> "Build":
        """The same compiled functions on other values of the swappable data, of which the first `rows` count."""
        other = copy.copy(self)
        other.w = np.concatenate([self.w[: self.graph.n + self.graph.hierarchical.size], *map(np.ravel, values)])
        other.target, other.prior = self.target.but(w=other.w), self.prior
        other.rows = slice(rows)
        return other

    @cached_property
    def target(self) -> Target:
        return compile_target(self.graph, self.terms.prior, self.terms.tempered, self.w)

    @cached_property
    def prior(self) -> ModelPrior:
        return ModelPrior(self.graph, self.w, lambda: self.target)

    @cached_property
    def structure(self) -> Structure:
        return Structure.of(self.graph)

    @cached_property
    def probe(self) -> np.ndarray:
        """The log prior and log-likelihood at a few points, by which a fit knows its model and data again."""
        return self.target.evaluate(self.graph.probe_points).head[:, :2].ravel()

    def matches(self, stored: Settings) -> bool:
        """Whether this has the stored probe, if there is one."""
        return "probe" not in stored or np.allclose(stored["probe"], self.probe[: len(stored["probe"])], rtol=1e-9)

    def function(self, output: Any, example: np.ndarray | None = None) -> Batched | Native:
        """One more vector, as a function of x and w."""
        return function_of(self.graph, output, self.graph.origin if example is None else example, self.w)

    def log_density(self, terms: Sequence[Any], x: np.ndarray) -> np.ndarray:
        """Of some prior terms at each row of x, as a density of the model's own variables."""
        if (key := tuple(terms)) not in self._densities:
            density = self.terms.model.logp(list(terms), jacobian=False)
            self._densities[key] = self.function(self.graph.centred([joined([density])])[0])
        return self._densities[key](x, self.w)[:, 0]

    @cached_property
    def _unconstrain(self) -> Batched | Native:
        graph, rvs = self.graph, self.terms.model.free_RVs
        example = self.evaluate(rvs, graph.origin[None])
        layout = slots([""] * len(rvs), [value.shape[1:] for value in example])
        x = graph.forward({rv: slot.symbol(graph.x, tensor(rv)) for rv, slot in zip(rvs, layout, strict=True)})
        return self.function(graph.centred([x])[0], np.concatenate([value.ravel() for value in example]))

    def unconstrain(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Rows of x, from rows of values of every free variable."""
        return self._unconstrain(np.concatenate([v.reshape(len(v), -1) for v in values], axis=1), self.w)

    def evaluate(self, outputs: Sequence[Any], x: np.ndarray, ndim: int = 0) -> list[np.ndarray]:
        """Any functions of the model's random variables at each row of x, each with at least `ndim` further axes."""
        graph, key = self.graph, tuple(outputs)
        if key not in self._functions:
            values = self.terms.model.replace_rvs_by_values(list(outputs))
            layout = slots([""] * len(values), graph.shapes(values))
            self._functions[key] = self.function(graph.centred([joined(values)])[0]), layout
        function, layout = self._functions[key]
        if function.sizes[0] * len(x) > POSTERIOR_LIMIT:
            raise ValueError(
                f"{len(x):,} draws of {function.sizes[0]:,} values are above the limit of {POSTERIOR_LIMIT:,} numbers. "
                "Leave large Deterministics out with var_names=."
            )
        flat = function(x, self.w)
        values = [slot.of(flat).astype(v.dtype, copy=False) for slot, v in zip(layout, outputs, strict=True)]
        return [np.expand_dims(value, tuple(range(1, 2 + ndim - value.ndim))) for value in values]

    def draws(self, x: np.ndarray, chains: int, names: Sequence[str] | None) -> Draws:
        """Of these variables; by default all that PyMC or Bambi would keep."""
        if names is None:
            wanted = [v for name, v in self.variables.items() if name not in self.source.hidden]
        else:
            wanted = [self.variables[name] for name in checks.choices(names, "var_names", list(self.variables))]
        needed = self.source.behind(wanted)
        values = dict(zip((v.name for v in needed), self.evaluate(needed, x), strict=True))
        draws = self.source.reported(Draws(values, chains, self.labels.dims, self.labels.coords))
        return draws if names is None else draws.only(name for name in names if name in draws)

    @cached_property
    def signature(self) -> str:
        """The layout of x with a checksum of its labels, by which a fit's draws are matched to a model."""
        dims = [dim for slot in self.graph.layout for dim in self.labels.dims.get(slot.name, ())]
        coords = self.labels.coords
        labels = zlib.crc32(repr([saveable(coords[dim]).tolist() for dim in dims if dim in coords]).encode())
        return ", ".join(f"{slot.name}{list(slot.shape)}" for slot in self.graph.layout) + f" (coords {labels:08x})"
