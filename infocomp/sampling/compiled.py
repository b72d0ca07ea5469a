"""A PyMC model as a `Model`: compiled once, then solved for any λ and any weights."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import find_observations
from pytensor.compile.sharedvalue import SharedVariable

from infocomp import checks, result
from infocomp.protocol import Model
from infocomp.result import Groups
from infocomp.sampling.frontends import PyMCFrontend, frontend
from infocomp.sampling.graph import Graph, Slot, joined, slots, tensor
from infocomp.sampling.labels import Labels
from infocomp.sampling.native import Native
from infocomp.sampling.prior import Prior
from infocomp.sampling.target import Target
from infocomp.sampling.terms import Terms, value_of

# The most numbers that a posterior group may hold: 8 GB.
POSTERIOR_LIMIT = 10**9


class Build:
    """Everything compiled from one state of a model's data. Each part is compiled when first needed."""

    def __init__(self, source: PyMCFrontend, terms: Terms, swappable: Sequence[Any] = ()) -> None:
        self.source, self.terms = source, terms
        self._snapshot = {v: v.get_value() for v in terms.data() if isinstance(v, SharedVariable)}
        for rv, values in find_observations(terms.model).items():
            if not values.size:
                raise ValueError(f"The observed data of {rv!r} is empty, or every value is missing.")
        terms.refuse_missing_data()
        self.graph = Graph(terms, swappable)
        self.labels = Labels(self.graph)
        self.prior_uses_data = source.prior_uses_data or terms.prior_uses_data
        swapped = [np.ravel(value_of(v)) for v in swappable]
        self.w = np.concatenate([np.ones(self.graph.n), np.zeros(self.graph.hierarchical.size), *swapped])
        self._functions: dict[Any, tuple[Native, list[Slot]]] = {}

    @property
    def stale(self) -> bool:
        """Whether pm.set_data has been called since."""
        return any(not np.array_equal(value_of(v), old) for v, old in self._snapshot.items())

    def swapped(self, values: Sequence[np.ndarray]) -> "Build":
        """The same compiled functions on other values of the swappable data."""
        other = copy.copy(self)
        other.w = np.concatenate([self.w[: self.graph.n + self.graph.hierarchical.size], *map(np.ravel, values)])
        other.target, other.prior = self.target.but(w=other.w), self.prior
        return other

    @cached_property
    def target(self) -> Target:
        prior = [*self.terms.model.free_RVs, *self.terms.prior_potentials]
        return Target.compile(self.graph, prior, self.terms.tempered, self.w)

    @cached_property
    def probe(self) -> np.ndarray:
        """The log prior and log-likelihood at two fixed points, by which a fit knows its model and data again."""
        x = np.tile(self.graph.origin, (2, 1))
        x[1, self.target.free] += np.sin(1.0 + self.target.free) / 10
        return self.target.evaluate(x).head[:, :2].ravel()

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.target)

    def native(self, output: Any, example: np.ndarray | None = None) -> Native:
        """Compile one more vector, a function of x and w."""
        graph, nothing = self.graph, pt.zeros(1, dtype="float64")
        return Native(
            self.terms.model,
            [graph.x, graph.w],
            [output, nothing],
            graph.origin if example is None else example,
            self.w,
        )

    @cached_property
    def _log_prior(self) -> Native:
        model = self.terms.model
        density = model.logp([*model.free_RVs, *self.terms.prior_potentials], jacobian=False)
        return self.native(self.graph.centred([joined([density])])[0])

    def log_prior(self, x: np.ndarray) -> np.ndarray:
        """At each row of x, as a density of the model's own variables."""
        return self._log_prior(x, self.w, 1)[:, 0]

    @cached_property
    def _unconstrain(self) -> Native:
        graph, rvs = self.graph, self.terms.model.free_RVs
        example = self.evaluate(rvs, graph.origin[None])
        layout = slots([""] * len(rvs), [value.shape[1:] for value in example])
        x = graph.forward({rv: slot.symbol(graph.x, tensor(rv)) for rv, slot in zip(rvs, layout, strict=True)})
        return self.native(graph.centred([x])[0], np.concatenate([value.ravel() for value in example]))

    def unconstrain(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Rows of x, from rows of values of every free variable."""
        return self._unconstrain(np.concatenate([v.reshape(len(v), -1) for v in values], axis=1), self.w, 1)

    def evaluate(self, outputs: Sequence[Any], x: np.ndarray, cores: int = 1) -> list[np.ndarray]:
        """Any functions of the model's random variables, at each row of x."""
        graph, key = self.graph, tuple(outputs)
        if key not in self._functions:
            values = self.terms.model.replace_rvs_by_values(list(outputs))
            self._functions[key] = (
                self.native(graph.centred([joined(values)])[0]),
                slots([""] * len(values), graph.shapes(values)),
            )
        native, layout = self._functions[key]
        if native.sizes[0] * len(x) > POSTERIOR_LIMIT:
            raise ValueError(
                f"{len(x):,} draws of {native.sizes[0]:,} values are above the limit of {POSTERIOR_LIMIT:,} numbers. "
                "Leave large Deterministics out with var_names=."
            )
        flat = native(x, self.w, cores)
        return [slot.of(flat).astype(v.dtype, copy=False) for slot, v in zip(layout, outputs, strict=True)]

    def variables(self, names: Sequence[str] | None) -> list[Any]:
        """The free variables and deterministics of these names; by default all that PyMC or Bambi would keep."""
        known = {v.name: v for v in [*self.terms.model.free_RVs, *self.terms.model.deterministics]}
        if names is None:
            return [v for name, v in known.items() if name not in self.source.hidden]
        return [known[checks.choice(name, "Each of var_names", list(known))] for name in names]

    def posterior(self, x: np.ndarray, chains: int, names: Sequence[str] | None, cores: int = 1) -> xr.Dataset:
        """The `posterior` group."""
        wanted = self.source.behind(self.variables(names))
        values = dict(zip((v.name for v in wanted), self.evaluate(wanted, x, cores), strict=True))
        draws = self.source.posterior(self.labels.draws(values, chains))
        return draws if names is None else draws[[name for name in names if name in draws]]

    @cached_property
    def signature(self) -> str:
        """The layout of x with a checksum of its labels, by which a fit's draws are matched to a model."""
        dims = [dim for slot in self.graph.layout for dim in self.labels.dims.get(slot.name, ())]
        labels = zlib.crc32(
            repr([self.labels.coords[dim].tolist() for dim in dims if dim in self.labels.coords]).encode()
        )
        return ", ".join(f"{slot.name}{list(slot.shape)}" for slot in self.graph.layout) + f" (coords {labels:08x})"

    def unconstrained(self, x: np.ndarray, chains: int) -> xr.Dataset:
        """The group that keeps draws as the sampler sees them."""
        values = x.reshape(chains, -1, x.shape[1])
        return xr.Dataset({"x": ((*result.SAMPLE_DIMS, "coordinate:"), values)}, attrs={"layout": self.signature})

    def x_of(self, fit: Groups) -> np.ndarray:
        """A fit's draws as rows of x."""
        layout = fit["unconstrained"].attrs["layout"] if "unconstrained" in fit else "those of another class"
        if layout != self.signature:
            raise ValueError(f"The fit is not of this model: its variables are {layout}, the model's {self.signature}.")
        return result.stacked(fit, "unconstrained", "x")


class CompiledModel(Model):
    """A PyMC or Bambi model, split into prior and tempered terms. Made by `ic.compile`."""

    name = "a PyMC model"
    holds_data = sampled = True
    reads = ("unconstrained",)

    def __init__(self, model: Any, potentials: Mapping[str, str] | None = None) -> None:
        self.source = frontend(model)
        if isinstance(potentials, Mapping | None):
            potentials = {**self.source.potentials, **(potentials or {})}
        self.potentials = potentials
        self.terms = Terms.of(self.source.model, potentials)
        self._size = len(self.source.model.named_vars)
        self._build = Build(self.source, self.terms)

    @property
    def build(self) -> Build:
        """The compiled parts, for the model's current data."""
        if len(self.source.model.named_vars) != self._size or self._build.stale:
            self.terms = Terms.of(self.source.model, self.potentials)
            self._size = len(self.source.model.named_vars)
            self._build = Build(self.source, self.terms)
        return self._build

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code cannot be pickled, so another process compiles the model anew."""
        return CompiledModel, (self.source.given, self.potentials)

    def __repr__(self) -> str:
        return f"Compiled model\n{self.terms}"

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Any:
        from infocomp.sampling.problem import PyMCProblem

        if data is not None:
            raise TypeError("A PyMC or Bambi model holds its own data, so data must be None. Options are keyword-only.")
        if nan_policy != "raise":
            raise ValueError("nan_policy is for infocomp's own classes; PyMC imputes NaN in observed=.")
        return PyMCProblem(self, self.build, self.build.labels.weights(data_weights))

    def recall(self, fit: xr.DataTree) -> Any:
        from infocomp.sampling.problem import PyMCProblem

        if "probe" in fit.attrs and not np.allclose(fit.attrs["probe"], self.build.probe, rtol=1e-9):
            raise ValueError(
                "The fit is not of this model with these data: their log densities differ. If you called pm.set_data, "
                "restore the data or fit again."
            )
        return PyMCProblem(self, self.build, result.weights_of(fit) if "data_weights" in fit.children else None)

    def members(self, fit: Groups, var_name: str | None = None) -> Any:
        from infocomp.sampling.laws import observed_law

        return observed_law(self.build, self.build.x_of(fit), var_name)

    def held_out(self, fit: Groups, data: Any) -> np.ndarray:
        from infocomp.sampling.new_data import held_out

        return held_out(self, fit, data)
