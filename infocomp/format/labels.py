"""Save labels that netCDF and Zarr have no type for: dates, times, time zones, periods and intervals.

A file holds them as text, with an attribute from which `load` makes the originals again.
"""

import datetime
import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp.core.arrays import is_special, saveable

ATTRIBUTE = "infocomp_labels"


def _described(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.IntervalIndex):
        return {"kind": "interval", "closed": index.closed, "ends": [_described(index.left), _described(index.right)]}
    if isinstance(index, pd.DatetimeIndex):
        return {"kind": "datetime", "zone": index.tz and str(index.tz), "values": [t.isoformat() for t in index]}
    if isinstance(index, pd.PeriodIndex):
        return {"kind": "period", "frequency": index.freqstr, "values": index.asi8.tolist()}
    numbers = pd.api.types.is_numeric_dtype(index)
    return {"kind": index.inferred_type, "values": index.tolist() if numbers else [str(label) for label in index]}


def _restored(described: dict[str, Any]) -> pd.Index:
    kind, values = described["kind"], described.get("values", [])
    if kind == "interval":
        return pd.IntervalIndex.from_arrays(*map(_restored, described["ends"]), closed=described["closed"])
    if kind == "datetime":
        return pd.to_datetime(values, utc=True, format="ISO8601").tz_convert(described["zone"])
    if kind == "period":
        return pd.PeriodIndex.from_ordinals(values, freq=described["frequency"])
    parsers: dict[str, Any] = {
        "date": datetime.date.fromisoformat,
        "time": datetime.time.fromisoformat,
        "timedelta64": pd.Timedelta,
    }
    return pd.Index([parsers[kind](value) for value in values] if kind in parsers else values)


def _special(group: xr.Dataset) -> dict[Any, pd.Index]:
    """The dims that have such labels."""
    unusual = {dim: index for dim, index in group.indexes.items() if index.dtype.kind in "OM"}
    found = {dim: pd.Index(index.to_numpy(), tupleize_cols=False).infer_objects() for dim, index in unusual.items()}
    return {dim: index for dim, index in found.items() if is_special(index)}


def _as_text(group: xr.Dataset) -> xr.Dataset:
    texts = {d: (d, saveable(i), {ATTRIBUTE: json.dumps(_described(i))}) for d, i in _special(group).items()}
    return group.assign_coords(texts)


class LabelledTree(xr.DataTree):
    """A DataTree with such labels, which it can save."""

    __slots__ = ()

    def _plain(self) -> xr.DataTree:
        return xr.DataTree.from_dict({p: _as_text(n.to_dataset(inherit=False)) for p, n in self.subtree_with_keys})

    def to_netcdf(self, *args: Any, **kwargs: Any) -> Any:
        return self._plain().to_netcdf(*args, **kwargs)

    def to_zarr(self, *args: Any, **kwargs: Any) -> Any:
        return self._plain().to_zarr(*args, **kwargs)


def tree_of(nodes: dict[str, xr.Dataset]) -> xr.DataTree:
    """A plain DataTree, unless that could not be saved."""
    return (LabelledTree if any(map(_special, nodes.values())) else xr.DataTree).from_dict(nodes)


def with_originals(tree: xr.DataTree) -> xr.DataTree:
    """Of a tree that was read from a file."""
    nodes = {path: node.to_dataset(inherit=False) for path, node in tree.subtree_with_keys}
    for path, group in nodes.items():
        marked = {dim: group[dim].attrs[ATTRIBUTE] for dim in group.indexes if ATTRIBUTE in group[dim].attrs}
        nodes[path] = group.assign_coords(
            {d: np.array(_restored(json.loads(text)), object) for d, text in marked.items()}
        )
    return tree_of(nodes) if any(map(_special, nodes.values())) else tree
