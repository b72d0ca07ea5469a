"""Turn what users pass into clean values, or say what is wrong with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from itertools import combinations
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

LAM_LIMITS = (1e-12, 1e12)
MAX_WEIGHT = 1e15
# The most random values that one call returns.
MAX_SIZE = 10**9


class ReliabilityWarning(UserWarning):
    """A number was computed that should not be trusted. The fit stores the same reason."""


class SelectionWarning(UserWarning):
    """The chosen λ lies at the edge of its grid, or the criterion hardly depends on λ."""


class Unsupported(ValueError):
    """The call has no meaning for this model or fit. The message says why."""


@contextmanager
def borrowed(library: str, what: str) -> Iterator[None]:
    """Around the use of another library's internals: say so plainly if they have changed."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise RuntimeError(
            f"infocomp relies on {what}, and {library} {version(library)} differs there ({error}). "
            f"Upgrade infocomp, or install a version of {library} that it allows."
        ) from error


def real(value: Any, name: str) -> float:
    """One real number that is not NaN."""
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a single number, not {type(value).__name__} {value!r:.60}.")
    if np.isnan(float(value)):
        raise ValueError(f"{name} must be a number, not NaN.")
    return float(value)


def positive(value: Any, name: str) -> float:
    """One finite number above zero."""
    number = real(value, name)
    if not 0 < number < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {number}.")
    return number


def fraction(value: Any, name: str, *, closed: bool = False) -> float:
    """One number between 0 and 1, ends included if `closed`."""
    number = real(value, name)
    if not (0 <= number <= 1 if closed else 0 < number < 1):
        raise ValueError(f"{name} must lie {'' if closed else 'strictly '}between 0 and 1, not {number}.")
    return number


def count(value: Any, name: str, *, least: int = 1, most: float = np.inf) -> int:
    """One whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r:.60}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    if int(value) > most:
        raise ValueError(f"{name} = {int(value):,} is above the limit of {int(most):,}.")
    return int(value)


def shape(value: Any, name: str) -> tuple[int, ...]:
    """The shape of an array of random values: None, a length or several."""
    lengths = () if value is None else tuple(value) if isinstance(value, tuple) else several(value, name)
    lengths = tuple(count(length, name, least=0) for length in lengths)
    count(prod(lengths), name, least=0, most=MAX_SIZE)
    return lengths


def flag(value: Any, name: str) -> bool:
    """True or False; 1, 0 and None stand for them."""
    if not isinstance(value, Integral | np.bool_ | None):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}.")
    return bool(value)


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    """One of a few words."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r:.60}.")
    return value


def choices(values: Any, name: str, options: Sequence[str]) -> list[str]:
    """One or several of a few words."""
    return [choice(value, f"Each of {name}", options) for value in several(values, name)]


def plain(value: Any) -> np.ndarray | None:
    """Numbers or text as an array, and anything else as None."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biufU" else None


def lam(value: Any) -> float:
    """A usable λ."""
    number = positive(value, "lam (λ)")
    if not LAM_LIMITS[0] <= number <= LAM_LIMITS[1]:
        raise ValueError(f"lam (λ) = {number:g} is outside the limits {LAM_LIMITS[0]:g} to {LAM_LIMITS[1]:g}.")
    return number


def several(values: Any, name: str) -> list[Any]:
    """One value, or a collection of them that is not empty."""
    single = isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    listed = [values] if single else list(values)
    if not listed:
        raise ValueError(f"{name} is empty: give at least one value.")
    return listed


def lams(values: Any) -> np.ndarray:
    """A grid of λ, ascending and without repeats."""
    return np.unique([lam(value) for value in several(values, "lam (λ)")])


def interval(values: Any, name: str) -> tuple[float, float]:
    """A finite pair (low, high)."""
    pair = finite(values, name)
    if pair.shape != (2,) or not pair[0] < pair[1]:
        raise ValueError(f"{name} must be a pair (low, high) with low < high.")
    return float(pair[0]), float(pair[1])


def generator(seed: Any) -> np.random.Generator:
    """From a user's `random_seed`."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise TypeError(f"random_seed must be a non-negative integer or a NumPy generator, not {seed!r:.60}.") from None


def floats(values: Any, name: str) -> np.ndarray:
    """Any array of real numbers as float64, with every kind of missing value as NaN."""
    if isinstance(values, Mapping | set | str | bytes):
        raise TypeError(f"{name} must be an array of numbers, not a {type(values).__name__}.")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, floats(values.data, name))
    try:
        array = np.asarray(list(values) if isinstance(values, Iterator) else values)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array, but its rows differ in length.") from None
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
        for value in array.flat:
            if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
                raise TypeError(f"{name} must hold real numbers, but holds {value!r:.60}.")
    elif array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but holds values such as {array.ravel()[:1]!r:.60}.")
    return array.astype(float, copy=False)


def finite(values: Any, name: str) -> np.ndarray:
    """Like `floats`, but NaN and inf are errors."""
    array = floats(values, name)
    refuse_missing(~np.isfinite(array).ravel(), name)
    return array


def refuse_missing(missing: np.ndarray, name: str, advice: str = "") -> None:
    """Raise an error with the count and first position of the flagged values, if there are any."""
    if missing.any():
        raise missing_error(name, missing.sum(), int(missing.argmax()), advice)


def missing_error(name: str, number: int, first: int, advice: str = "") -> ValueError:
    """The error for values that are missing."""
    return ValueError(f"{name} has {number} missing (NaN) or infinite value(s), the first at position {first}.{advice}")


def kept(missing: np.ndarray, nan_policy: str) -> np.ndarray | slice:
    """Which observations stay under `nan_policy`."""
    if choice(nan_policy, "nan_policy", ["raise", "omit"]) == "raise":
        refuse_missing(missing, "data", ' Remove them, or pass nan_policy="omit".')
    if missing.all():
        raise ValueError("data is empty" + (" once missing values are omitted." if missing.size else "."))
    return ~missing if missing.any() else slice(None)


def same_order(**labelled: Any) -> None:
    """Rows are matched by position. Two indexes with the same labels in another order say that this is wrong."""
    indexes = {name: index for name, value in labelled.items() if (index := row_labels(value)) is not None}
    for (first, one), (second, other) in combinations(indexes.items(), 2):
        if (
            (len(one), one.nlevels) == (len(other), other.nlevels)
            and not one.equals(other)
            and one.is_unique
            and one.isin(other).all()
        ):
            raise ValueError(
                f"{first} and {second} have the same row labels in different orders. Put them in one order, or pass "
                "plain arrays to match rows by position."
            )


def row_labels(values: Any) -> pd.Index | None:
    """The labels along the first axis of a pandas or xarray object."""
    if isinstance(values, xr.DataArray):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def sample(data: Any, data_weights: Any, nan_policy: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Numeric observations along the first axis, and their weights if any were given."""
    if data is None:
        raise TypeError("This model needs data: pass it as the second argument.")
    x = np.atleast_1d(floats(data, "data"))
    if x.ndim > 2:
        raise ValueError(f"data must have one row per observation, but its shape is {x.shape}.")
    if x.ndim == 2 and x.shape[1] <= 1:
        x = x.ravel()
    present = np.isfinite(x)
    rows = kept(~(present if x.ndim == 1 else present.all(axis=1)), nan_policy)
    return x[rows], None if data_weights is None else weights(data_weights, (len(x),))[rows]


def test_sample(data: Any) -> np.ndarray:
    """Held-out observations, of which none may be missing."""
    return sample(finite(data, "test_data"), None, "raise")[0]


def weights(values: Any, shape: tuple[int, ...], name: str = "data_weights") -> np.ndarray:
    """One non-negative weight per point, from a number or an array of that shape."""
    if isinstance(values, Mapping) and len(values) == 1:
        (values,) = values.values()
    array = finite(values, name)
    if array.shape not in ((), shape):
        raise ValueError(f"{name} must be one number or have shape {shape}, but its shape is {array.shape}.")
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative, but its least value is {array.min()}.")
    if (array > MAX_WEIGHT).any():
        raise ValueError(f"{name} has a value of {array.max():g}, above the limit of {MAX_WEIGHT:g}.")
    return np.broadcast_to(array, shape).copy()
