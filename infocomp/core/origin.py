"""What a fit remembers of its model and data, so that it is never read with others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from infocomp.checks import Unsupported
from infocomp.core.arrays import flat
from infocomp.core.weights import ROWS, Observations, reading
from infocomp.numerics.fingerprint import fingerprint, weights_fingerprint

# Classes keep their data on the fit up to this many numbers; past it only sufficient statistics.
DATA_LIMIT = 200_000
# A prior that depends on the covariates alone still gives a valid evidence for the response.
COVARIATES_ONLY = "Bambi centred the covariates, or scaled its priors to them."
# Follows the measure of continuous data if some of them are scored by a probability.
WITH_ATOMS = ", with point masses"

# Numbers, strings, None and arrays, in lists and dicts.
type Settings = Mapping[str, Any]


@dataclass(frozen=True)
class DataRecord:
    """What is known of any data, however large."""

    n: int
    fingerprint: str
    measure: str
    resolution: float = 0.0
    prior_uses_data: str = ""
    weights_fingerprint: str = ""
    no_pointwise: str = ""
    # How any weights were read, and how many observations the `n` rows then stand for.
    weighting: str = ""
    weighted_n: int = 0

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None, measure: str, **rest: Any) -> "DataRecord":
        """Of observations along the first axis of `x`."""
        return cls(len(x), fingerprint(x), measure, **rest).weighted(weights)

    def weighted(self, weights: np.ndarray | None, repeatable: bool = True) -> "DataRecord":
        """The same under these weights. Rows that are not `repeatable`, as in a sequence, have no counts."""
        how = reading(weights)
        how = ROWS if how and not repeatable else how
        size = Observations.of(weights, self.n, how).size if how else 0
        return replace(self, weights_fingerprint=weights_fingerprint(weights), weighting=how, weighted_n=size)

    @property
    def size(self) -> int:
        """The number of observations."""
        return self.weighted_n if self.weighting else self.n

    def need_pointwise(self, what: str) -> None:
        """Refuse a method that works point by point where there are no separate points."""
        if self.no_pointwise or self.size < 2:
            raise Unsupported(
                f"{what} needs pointwise terms, one per observation, but {self.no_pointwise or 'the model'} gives a "
                "single term. A time series or multivariate likelihood can be written as one conditional per point."
            )


@dataclass(frozen=True)
class Data:
    """The data themselves, by name. Symbols are codes into the constant "alphabet"."""

    observed: Mapping[str, np.ndarray] = field(default_factory=dict)
    constant: Mapping[str, np.ndarray] = field(default_factory=dict)
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    dims: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    # Values that recur, and their shares.
    atoms: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None, **rest: Any) -> "Data":
        """A class's data, if they are few enough to keep."""
        if not 0 < x.size <= DATA_LIMIT:
            return cls()
        return cls({"x": x}, weights={} if weights is None else {"x": weights}, **rest)

    def values(self) -> np.ndarray:
        """All observations in a row, with symbols as the user gave them."""
        values: Any = flat(self.observed) if self.observed else np.empty(0)
        coded = "alphabet" in self.constant and list(self.observed) == ["x"]
        return self.constant["alphabet"][values] if coded else values


@dataclass(frozen=True)
class Origin:
    """The model and the data of a fit or a path. `parts` are those of a union's members."""

    model: str
    # Whatever fixes the likelihood and the prior; `rebuildable` if that is all of the model.
    settings: Settings
    rebuildable: bool
    record: DataRecord
    data: Data
    parts: Sequence["Origin"] = ()

    def weights(self) -> np.ndarray | None:
        """One per observation, if any were given."""
        if self.record.weights_fingerprint and not self.data.weights:
            raise Unsupported("This fit has data_weights that were too many to store.")
        return flat(self.data.weights) if self.data.weights else None

    def observations(self) -> Observations:
        return Observations.of(self.weights(), self.record.n, self.record.weighting)

    def x(self) -> np.ndarray:
        """A class's observations."""
        if not self.data.observed:
            raise Unsupported("This fit's data were too large to store on it. Pass them again as data=.")
        return self.data.observed["x"]


def other_model(cause: str) -> ValueError:
    """The error for a model that is not the fit's."""
    return ValueError(f"The fit is not of this model: {cause}")


def same(stored: Any, own: Any) -> bool:
    """Whether two settings agree, up to rounding and to what saving does to types."""
    if isinstance(stored, Mapping):
        return isinstance(own, Mapping) and all(name in own and same(stored[name], own[name]) for name in stored)
    if isinstance(stored, list):
        return isinstance(own, list) and len(stored) == len(own) and all(map(same, stored, own))
    a, b = np.asarray(stored), np.asarray(own)
    if a.shape != b.shape:
        return False
    if a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        return bool(np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True))
    return bool((a.astype(str) == b.astype(str)).all())


def require_same(stored: Settings, own: Settings, *ignored: str) -> None:
    """Refuse a model that differs in any setting that the fit knows."""
    for name, value in stored.items():
        if name not in ignored and not same({name: value}, own):
            short = all(isinstance(v, str | int | float | None) for v in (value, own.get(name)))
            values = f", {value!r} in the fit and {own.get(name)!r} in the model" if short else ""
            raise other_model(f"they differ in {name}{values}.")


def refuse_unlike(records: Mapping[Any, DataRecord]) -> None:
    """Code lengths and scores compare only on the same data, measured in the same way."""
    (first, one), *others = records.items()
    for name, other in others:
        pair = f"{first!r} and {name!r}"
        if (one.fingerprint, one.weights_fingerprint) != (other.fingerprint, other.weights_fingerprint):
            raise ValueError(f"{pair} have different data or data_weights, so they cannot be compared.")
        if one.measure != other.measure:
            kinds = f"The losses of {pair} are of different kinds: {one.measure}; and {other.measure}."
            why = " Censoring and hurdles score some values by a probability, whose ratio to a density has a unit."
            raise ValueError(kinds + why * (WITH_ATOMS in kinds))
        if one.resolution != other.resolution:
            raise ValueError(
                f"{pair} read the data at different resolutions, {one.resolution:g} and {other.resolution:g}. "
                "Give the classes the same resolution=; 0 takes the values as exact."
            )
        if one.n != other.n and not (one.no_pointwise or other.no_pointwise):
            raise ValueError(f"{pair} score different numbers of observations, {one.n} and {other.n}.")
