"""A density's data as users hold them: named, as dates or durations, or far from zero for their spread."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks
from infocomp.laws.base import Law

# Values whose spread is below this share of their size are measured from one of them, which loses no digit.
NARROW = 1e-10
# Where a fit's constant data describe the columns.
DESCRIPTION = "column_description"
_TIMES = ("date", "datetime", "datetime64", "timedelta", "timedelta64")
_SECOND = np.timedelta64(1, "s")


def _zone(zone: Any) -> str:
    """Its name, or UTC if it has none by which to find it again."""
    return "UTC" if "(" in str(zone) else str(zone)


def _as_integers(values: Any) -> np.ndarray | None:
    """Integers of any type as int64, with 0 for those that are missing. None for other values, or any too large."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray) and values.dtype.kind in "iu":
        values = values.fillna(0).to_numpy()
    array = np.asarray(values)
    return array.astype(np.int64) if array.dtype.kind in "iu" and array.max(initial=0) < 2**63 else None


def _as_frame(values: Any) -> Any:
    """A table with labelled columns as a data frame."""
    return values.to_pandas() if isinstance(values, xr.DataArray) and values.ndim == 2 else values


def as_times(values: Any) -> tuple[np.ndarray, str] | None:
    """Dates or durations in NumPy's types, and their time zone, after which they are in UTC. None for other values."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.DataFrame | Mapping | np.ma.MaskedArray):
        return None
    if isinstance(getattr(values, "dtype", None), pd.DatetimeTZDtype):
        return pd.DatetimeIndex(values).tz_convert(None).to_numpy(), _zone(values.dtype.tz)
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    if array.dtype.kind in "Mm":
        unit = np.datetime_data(array.dtype)[0]
        if array.dtype.kind == "m" and unit in ("Y", "M"):
            raise ValueError("Durations in months or years have no length in seconds. Pass them as numbers.")
        # A unit such as 15 minutes becomes minutes.
        return array if unit == "generic" else array.astype(f"{array.dtype.kind}8[{unit}]", copy=False), ""
    if array.dtype != object or (kind := pd.api.types.infer_dtype(array.ravel())) not in _TIMES:
        return None
    index = pd.to_timedelta(array.ravel()) if kind.startswith("timedelta") else pd.to_datetime(array.ravel())
    times, zone = as_times(index)  # type: ignore[misc]
    return times.reshape(array.shape), zone


def _zero(times: np.ndarray, seconds: float = 0.0) -> Any:
    return (np.datetime64 if times.dtype.kind == "M" else np.timedelta64)(int(seconds), "s")


def in_seconds(values: Any, name: str) -> np.ndarray:
    """Numbers as they are, durations in seconds, and dates in seconds since 1970."""
    if isinstance(values, pd.DataFrame) and values.shape[1] > 1:
        return np.stack([in_seconds(values.iloc[:, j], name) for j in range(values.shape[1])], axis=1)
    return Column().numbers(values, name)


@dataclass(frozen=True)
class Column:
    """A value's number is its distance from `origin`, in seconds if `dtype` is that of dates or durations."""

    name: str = ""
    dtype: str = ""
    zone: str = ""
    origin: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray, name: str = "", zone: str = "") -> "Column":
        """For values of which none is missing."""
        if values.dtype.kind in "Mm":
            first = float(np.floor(in_seconds(values.min(), "data"))) if values.dtype.kind == "M" else 0.0
            return cls(name, str(values.dtype), zone, first)
        some = np.sort(values[:: values.size // 1000 + 1])
        low, middle, high = some[[some.size // 4, some.size // 2, 3 * some.size // 4]].astype(float)
        spread = high / 2 - low / 2 or float(values.max()) / 2 - float(values.min()) / 2
        whole = values.dtype == np.int64 and abs(middle) >= 2**53
        if whole and abs(middle) < 2**63:
            return cls(name, "int64", origin=middle)
        return cls(name, origin=middle if 0 < spread < NARROW * abs(middle) else 0.0)

    @property
    def timed(self) -> bool:
        return "64[" in self.dtype

    def numbers(self, values: Any, name: str) -> np.ndarray:
        """Of the column's own values, or of numbers `in_seconds`."""
        if found := as_times(values):
            return (found[0] - _zero(found[0], self.origin)) / _SECOND
        rough = checks.floats(values, name) - self.origin if self.origin else checks.floats(values, name)
        if self.dtype == "int64" and (whole := _as_integers(values)) is not None:
            return np.where(np.abs(rough) < 2**62, whole.reshape(rough.shape) - int(self.origin), rough)
        return rough

    def values(self, numbers: np.ndarray) -> Any:
        """The least values of the column's type that are not below these numbers."""
        if not self.timed:
            if self.dtype == "int64" and np.abs(numbers + self.origin).max(initial=0) < 2**63:
                return np.ceil(numbers).astype(np.int64) + int(self.origin)
            found = numbers + self.origin
            return np.where(found - self.origin < numbers, np.nextafter(found, np.inf), found)
        own: Any = np.datetime_data(self.dtype)[0]
        unit: Any = own if own in ("ms", "us", "ns") else "s"
        per_second = _SECOND / np.timedelta64(1, unit)
        # The tails reach beyond the years that the type can hold.
        limit, start = 0.99 * 2**63, int(self.origin) * int(per_second)
        ticks = np.ceil(numbers * per_second).clip(max(-limit - start, -limit), min(limit - start, limit))
        ticks = np.where(np.isnan(ticks), np.iinfo(np.int64).min, np.nan_to_num(ticks).astype(np.int64) + start)
        exact = ticks.astype(f"{self.dtype.partition('[')[0]}[{unit}]")
        times = exact.astype(self.dtype)
        times = np.where(times < exact, times + np.timedelta64(1, own), times)
        if not self.zone or times.ndim > 1:
            return times[()]
        zoned = pd.DatetimeIndex(times.ravel(), tz="UTC").tz_convert(self.zone)
        return zoned if times.ndim else zoned[0]


def saved(columns: Sequence[Column]) -> np.ndarray:
    """As a fit stores them."""
    return np.array([json.dumps(asdict(column)) for column in columns])


def restored(texts: np.ndarray) -> list[Column]:
    return [Column(**json.loads(text)) for text in texts.tolist()]


def _names(frame: pd.DataFrame) -> list[str]:
    """Empty unless they tell the columns apart, and are no mere positions."""
    names = [str(name) for name in frame.columns]
    plain = len(set(names)) < len(names) or frame.columns.equals(pd.RangeIndex(len(names)))
    return [""] * len(names) if plain else names


def _several(frame: pd.DataFrame, x: np.ndarray) -> list[Column]:
    """The columns of a table, whose rows that count are `x`. They are held as floats."""
    columns = []
    for j, name in enumerate(_names(frame)):
        times, column = as_times(frame.iloc[:, j]), Column.of(x[:, j], name)
        if frame.dtypes.iloc[j].kind in "iu" and np.ptp(x[:, j]) < NARROW * np.abs(x[:, j]).max() > NARROW * 2**53:
            raise ValueError(f"Column {name or j!r} has integers whose last digits a float loses. Subtract an offset.")
        columns.append(replace(column, dtype=str(times[0].dtype)) if times else column)
    return columns


def read_columns(
    data: Any, data_weights: Any, nan_policy: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, list[Column]]:
    """A user's data as values that can be saved, and as numbers; their weights; and how the columns are read."""
    data = list(data) if hasattr(data, "__next__") else _as_frame(data)
    seconds: Any = None if data is None else in_seconds(data, "data")
    x, weights = checks.sample(seconds, data_weights, nan_policy)
    counted = weights > 0 if weights is not None and weights.any() else slice(None)
    if x.ndim == 2:
        columns = _several(data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data)), x[counted])
        return x, x - [column.origin for column in columns], weights, columns
    name = _names(data)[0] if isinstance(data, pd.DataFrame) else str(getattr(data, "name", None) or "")
    huge = max(x.max(), -x.min()) >= 2**53
    exact, zone = as_times(data) or (_as_integers(data) if huge else None, "")
    values = x if exact is None else exact.ravel()[np.isfinite(seconds).ravel()]
    column = Column.of(values[counted], name, zone)
    return values, column.numbers(values, "data"), weights, [column]


class InColumns(Law):
    """A `law` of the columns' numbers, as one of their values."""

    def __init__(self, law: Law, columns: Sequence[Column]) -> None:
        self.law, self.columns = law, columns
        self.shape, self.event_shape, self.integrable = law.shape, law.event_shape, law.integrable
        self.names = tuple(column.name for column in columns)
        self.origin = np.reshape([column.origin for column in columns], self.event_shape)

    def _by_name(self, x: Any) -> Any:
        if not (self.event_shape and all(names := list(self.names))):
            return x
        x = _as_frame(x)
        if isinstance(x, pd.Series) and x.index.dtype.kind not in "iu":
            x = dict(x)
        if isinstance(x, Mapping):
            one_row = not any(map(np.ndim, x.values()))
            return self.read(pd.DataFrame([x]))[0] if one_row else self.read(pd.DataFrame(x))
        if not isinstance(x, pd.DataFrame) or x.columns.equals(pd.RangeIndex(x.shape[1])):
            return x
        own = [str(name) for name in x.columns]
        if unclear := [name for name in names if own.count(name) != 1]:
            raise ValueError(f"The new rows must have one column {unclear[0]!r}. The fit's columns are {names}.")
        return x.iloc[:, [own.index(name) for name in names]]

    def read(self, x: Any, name: str = "x") -> np.ndarray:
        x = self._by_name(x)
        parts = [x.iloc[:, j] for j in range(x.shape[1])] if isinstance(x, pd.DataFrame) else [x] * len(self.columns)
        for part, column in zip(parts, self.columns, strict=False):
            if (found := as_times(part)) and found[0].dtype.name[:4] != column.dtype[:4]:
                raise TypeError(f"{name} holds {found[0].dtype}, but the fit is of {column.dtype or 'numbers'}.")
        return in_seconds(x, name)

    def _numbers(self, x: Any) -> np.ndarray:
        rough = self.read(x)
        if self.event_shape and rough.shape[-1:] != self.event_shape:
            raise ValueError(f"x must have {len(self.columns)} columns, but its shape is {rough.shape}.")
        return rough - self.origin if self.event_shape else self.columns[0].numbers(x, "x")

    def _named(self, discrete: bool, log: bool) -> Callable[[Any], np.ndarray]:
        method = self.law._named(discrete, log)
        return lambda x: method(self._numbers(x))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self.law.log_density(self._numbers(x))

    def log_smooth(self, x: np.ndarray) -> np.ndarray:
        return self.law.log_smooth(self._numbers(x))

    def cdf(self, x: Any) -> np.ndarray:
        return self.law.cdf(self._numbers(x))

    def sf(self, x: Any) -> np.ndarray:
        return self.law.sf(self._numbers(x))

    def _values(self, numbers: np.ndarray) -> Any:
        column = self.columns[0]
        if self.event_shape or not column.dtype:
            return numbers + self.origin
        # A whole number or a day stands for the cell around it.
        half = {"int64": 0.5, "datetime64[D]": 43_200, "timedelta64[D]": 43_200}.get(column.dtype, 0)
        return column.values(np.asarray(numbers) - half)

    def ppf(self, q: Any) -> np.ndarray:
        return self._values(self.law.ppf(q))

    def rvs(self, size: int | Sequence[int] | None = None, random_state: Any = None) -> np.ndarray:
        return self._values(self.law.rvs(size, random_state))

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.law.draw(size, rng) + self.origin

    def support(self) -> tuple[Any, Any]:
        return tuple(end + self.origin for end in self.law.support())

    def landmarks(self, fine: bool) -> np.ndarray:
        return self.law.landmarks(fine) + self.origin

    def __getitem__(self, index: Any) -> Law:
        return InColumns(self.law[index], self.columns)
