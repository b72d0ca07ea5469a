"""Put a PyMC model's names, dims and coords on arrays."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pytensor.graph.traversal import ancestors

from infocomp import checks
from infocomp.core.arrays import Draws, as_coordinate
from infocomp.core.origin import WITH_ATOMS, Data, DataRecord
from infocomp.frontend.atoms import atom_rows
from infocomp.frontend.graph import Graph
from infocomp.frontend.terms import is_discrete, is_loss, value_of
from infocomp.numerics.fingerprint import fingerprint


class Labels:
    """What a fit needs of the model besides its density."""

    def __init__(self, graph: Graph) -> None:
        self.graph, model = graph, graph.terms.model
        self.coords = {name: as_coordinate(values) for name, values in model.coords.items() if values is not None}
        self.dims = {name: list(dims) for name, dims in model.named_vars_to_dims.items()}
        self.observed = {name: np.array(v) for name, v in find_observations(model).items()}
        self.constant = {name: np.array(v) for name, v in find_constants(model).items()}
        responses = dict(self.observed)
        for term, slot in zip(graph.terms.tempered, graph.points, strict=True):
            if is_loss(term) and term.tag.infocomp_loss is not None:
                responses[term.name] = self.observed[term.name] = term.tag.infocomp_loss
            elif term in model.potentials:
                # A Potential does not say what its data are, so every array in it stands for them.
                inside = set(ancestors([term], blockers=model.free_RVs))
                arrays = [np.ravel(value_of(v)) for v in graph.terms.data() if v in inside and v.ndim]
                responses[term.name] = np.sort(np.concatenate([np.zeros(slot.size), *arrays]))
        for name, values in responses.items():
            checks.refuse_missing(np.isnan(values).ravel(), f"The data of {name!r}")
        self.responses = np.concatenate([np.ravel(responses[name]) for name in sorted(responses)]).astype(float)

    def _split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {slot.name: slot.of(flat) for slot in self.graph.points}

    def by_variable(self, pointwise: np.ndarray, chains: int) -> Draws:
        """Draws × all observations, split by variable."""
        return Draws(self._split(pointwise), chains, self.dims, self.coords)

    def data(self, weights: np.ndarray | None) -> Data:
        return Data(
            self.observed, self.constant, {} if weights is None else self._split(weights), self.dims, self.coords
        )

    def weights(self, given: Any) -> np.ndarray | None:
        """One weight per observation, from a user's `data_weights`."""
        if given is None:
            return None
        points = {slot.name: slot for slot in self.graph.points}
        if not isinstance(given, Mapping):
            if len(points) > 1 and np.ndim(given):
                raise TypeError(f"data_weights must map names among {list(points)} to weights.")
            given = dict.fromkeys(points, given)
        flat = np.ones(self.graph.n)
        for name, values in given.items():
            label = f"data_weights[{name!r}]"
            if isinstance(values, xr.DataArray) and set(values.dims) <= set(self.dims.get(name, ())):
                values = self._aligned(values, name, label)
            if name not in points and f"{name}_observed" in points:
                # PyMC splits a variable with missing values; the weights of the missing ones have no term.
                whole = self.graph.terms.model[name]
                shape, *present = self.graph.evaluate(
                    self.graph.terms.model.replace_rvs_by_values([whole.shape, *whole.owner.inputs[0].owner.inputs[2:]])
                )
                name = f"{name}_observed"
                if np.shape(values) == tuple(shape):
                    values = checks.floats(values, label)[tuple(present)]
            if name not in points:
                raise ValueError(f"data_weights names {name!r}, but the tempered terms are {list(points)}.")
            flat[points[name].span] = checks.weights(values, points[name].shape, label).ravel()
        return flat

    def _aligned(self, values: xr.DataArray, name: str, label: str) -> np.ndarray:
        """Match labelled weights to the observations by dimension and coordinate."""
        wanted = {dim: self.coords[str(dim)] for dim in values.indexes if dim in self.coords}
        try:
            values = values.sel({d: v for d, v in wanted.items() if not np.array_equal(values[d], v)})
        except KeyError:
            raise ValueError(f"{label} lacks some of the model's coordinates on {list(wanted)}.") from None
        return values.transpose(*(dim for dim in self.dims[name] if dim in values.dims)).values

    @cached_property
    def measure(self) -> str:
        """What the likelihood is a density against. Two models' numbers compare only if this is the same."""
        terms, kinds, masses = self.graph.terms, set(), []
        for term, slot in zip(terms.tempered, self.graph.points, strict=True):
            if term in terms.model.potentials:
                kinds.add("loss" if is_loss(term) else "potential")
            elif is_discrete(term):
                kinds.add("mass")
            else:
                kinds.add("density")
                masses.append(slot.start + np.flatnonzero(atom_rows(self.graph, term, self.observed[term.name])))
        if "loss" in kinds:
            return "loss"
        rows = np.concatenate([np.zeros(0), *masses])
        atoms = f"{WITH_ATOMS} at {rows.size} of the observations (rows {fingerprint(rows)[:8]})" if rows.size else ""
        return " and ".join(sorted(kinds)) + atoms

    def record(self, weights: np.ndarray | None, prior_uses_data: str) -> DataRecord:
        """Describe the data."""
        lumps = [
            slot.name
            for slot in self.graph.points
            if slot.size == 1 and (slot.name not in self.observed or self.observed[slot.name].size > 1)
        ]
        return DataRecord(
            n=self.graph.n,
            fingerprint=fingerprint(self.responses),
            measure=self.measure,
            prior_uses_data=prior_uses_data,
            no_pointwise=", ".join(map(repr, lumps)),
        ).weighted(weights)
