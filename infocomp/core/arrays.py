"""The arrays that a posterior is made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd

from infocomp import checks


def saveable(labels: Any) -> np.ndarray:
    """Labels in a form that netCDF and Zarr can save: numbers, times or strings."""
    index = pd.Index(list(labels), tupleize_cols=False)
    plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufMm"
    return index.to_numpy() if plain else np.array([str(label) for label in index])


def is_special(index: pd.Index) -> bool:
    """Whether labels mean more than their text, and have no type in NumPy."""
    return index.inferred_type in ("date", "time", "period", "interval") or isinstance(index.dtype, pd.DatetimeTZDtype)


def as_coordinate(labels: Any) -> np.ndarray:
    """A model's labels, so that `.sel` takes them as it does on PyMC's trace."""
    index = pd.Index(list(labels), tupleize_cols=False)
    return index.to_numpy(dtype=object) if is_special(index) else saveable(index)


def flat(variables: Mapping[str, np.ndarray], leading: int = 0) -> np.ndarray:
    """Join variables, by name, along one last axis of observations, keeping `leading` first axes."""
    arrays = [variables[name].reshape(*variables[name].shape[:leading], -1) for name in sorted(variables)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


@dataclass(frozen=True)
class Draws:
    """Arrays by name, whose first axis runs over the draws of one chain after another. `dims` names the others."""

    values: Mapping[str, np.ndarray]
    chains: int
    dims: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.values:
            raise ValueError(f"This fit has lost its draws of {name!r}. Use the whole fit.")
        return self.values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def only(self, names: Iterable[str]) -> "Draws":
        return replace(self, values={name: self[name] for name in names})

    def picked(self, rows: np.ndarray, chains: int) -> "Draws":
        """Some of the draws, as new chains."""
        return replace(self, values={name: values[rows] for name, values in self.values.items()}, chains=chains)

    def named(self, var_names: Any) -> list[str]:
        """A user's `var_names`, checked; by default all."""
        return list(self) if var_names is None else checks.choices(var_names, "var_names", list(self))

    def columns(self, name: str) -> np.ndarray:
        """One variable as draws × numbers."""
        return self[name].reshape(len(self[name]), -1)

    def labels(self, name: str) -> list[np.ndarray]:
        """Along each further axis of one variable. As in ArviZ, an axis that has none counts from 0."""
        dims = iter(self.dims.get(name, ()))
        known = [(self.coords.get(next(dims, None) or "", ()), size) for size in self[name].shape[1:]]
        return [np.asarray(labels) if len(labels) == size else np.arange(size) for labels, size in known]

    def elements(self, name: str) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
        """Each number of one variable: its label as `az.summary` writes it, its index, and its draws."""
        labels = self.labels(name)
        for index in np.ndindex(self[name].shape[1:]):
            label = ", ".join(str(axis[i]) for axis, i in zip(labels, index, strict=True))
            yield f"{name}[{label}]" if index else name, index, self[name][(slice(None), *index)]


@dataclass(frozen=True)
class Listing:
    """The exact posterior over members, or classes, that can be listed. `values` are parameters that describe them."""

    labels: np.ndarray
    log_prior: np.ndarray
    log_weights: np.ndarray
    values: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class LeftOut:
    """For one observation of each row: its log predictive density without it (`elpd`) and with it (`lppd`)."""

    elpd: np.ndarray
    lppd: np.ndarray
    # Minus the objective over λ without each observation, which for Gibbs is ln Z. A union weighs its members by it.
    log_z: np.ndarray | None = None


class Detail:
    """A dataclass of what only some posteriors hold. A fit keeps each field of this type, and gives it back.

    Its own fields are numbers, strings, and arrays that are annotated with the names of their axes.
    """


@dataclass(frozen=True)
class GaussianFit(Detail):
    """A variational posterior, and how far its objective is above that of the Gibbs posterior and its own least."""

    mean: Annotated[np.ndarray, "coordinate:"]
    root: Annotated[np.ndarray, "coordinate:", "axis:"]
    gap: float
    gap_mcse: float
    remaining: float
    family: str
    gap_unknown: str


@dataclass(frozen=True)
class Choice:
    """A chosen λ, its Monte Carlo error, and the least and the greatest λ that the criterion does not rule out."""

    lam: float
    mcse: float
    low: float
    high: float


@dataclass(frozen=True)
class Selection:
    """A criterion along λ, and the choice that it made."""

    lam: np.ndarray
    criterion: np.ndarray
    mcse: np.ndarray
    meaning: str
    choice: Choice
    at_edge: bool
    flat: bool
    reliable: bool
    reason: str
    # The method, its aim and its options.
    notes: Mapping[str, Any]
    # The standard error, over observations, of each criterion's distance from the best.
    difference_se: np.ndarray | None = None
