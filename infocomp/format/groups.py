"""Typed arrays as xarray Datasets, and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, get_args

import numpy as np
import xarray as xr

from infocomp.core.arrays import Detail, Draws, Listing
from infocomp.core.origin import Settings

VERSION = 2
# The names of a `Choice`'s fields in the group "selection".
CHOICE = ("chosen", "chosen_mcse", "chosen_low", "chosen_high")
SAMPLE_DIMS = ("chain", "draw")
# The groups of `Data`, by its fields.
DATA = {"observed": "observed_data", "constant": "constant_data", "weights": "data_weights"}


def labelled(
    values: Mapping[str, np.ndarray],
    dims: Mapping[str, Sequence[str | None]],
    coords: Mapping[str, Any],
    leading: tuple[str, ...] = (),
) -> xr.Dataset:
    """Label arrays as ArviZ does: an unnamed axis i of `v` is called `v_dim_i` and counts from 0."""
    variables, labels = {}, {}
    for name, value in values.items():
        given = [*dims.get(name, ()), *[None] * value.ndim][: value.ndim - len(leading)]
        names = (*leading, *(dim or f"{name}_dim_{i}" for i, dim in enumerate(given)))
        variables[name] = (names, value)
        for dim, size in zip(names, value.shape, strict=True):
            known = coords.get(dim)
            if not dim.endswith(":"):
                labels[dim] = known if known is not None and len(known) == size else np.arange(size)
    return xr.Dataset(variables, labels)


def unlabelled(group: xr.Dataset, leading: tuple[str, ...] = ()) -> tuple[dict[str, Any], ...]:
    """The reverse: the values, dims and coords of the variables that have the `leading` dims."""
    variables = {str(name): group.variables[name] for name in group.data_vars}
    variables = {name: v.transpose(*leading, ...) for name, v in variables.items() if set(leading) <= set(v.dims)}
    dims = {name: v.dims[len(leading) :] for name, v in variables.items()}
    coords = {str(dim): group.variables[dim].values for dim in group.coords if dim in group.dims and dim not in leading}
    return {name: v.values for name, v in variables.items()}, dims, coords


def dataset(draws: Draws) -> xr.Dataset:
    """Draws along chain and draw."""
    shaped = {name: v.reshape(draws.chains, len(v) // draws.chains, *v.shape[1:]) for name, v in draws.values.items()}
    group = labelled(shaped, draws.dims, draws.coords, SAMPLE_DIMS)
    group.attrs = {"sample_dims": list(SAMPLE_DIMS), **draws.attrs}
    return group


def draws_of(group: xr.Dataset) -> Draws:
    values, dims, coords = unlabelled(group, SAMPLE_DIMS)
    stacked = {name: v.reshape(v.shape[0] * v.shape[1], *v.shape[2:]) for name, v in values.items()}
    return Draws(stacked, group.sizes["chain"], dims, coords, group.attrs)


def arviz_tree(**draws: Draws) -> xr.DataTree:
    """Groups of draws, to hand to ArviZ or Bambi."""
    return xr.DataTree.from_dict({name: dataset(values) for name, values in draws.items()})


def posterior_of(tree: xr.DataTree) -> xr.Dataset:
    """Of a tree that they hand back."""
    return tree["posterior"].to_dataset()


def listing_group(listing: Listing, **columns: np.ndarray) -> xr.Dataset:
    coords = {"member": listing.labels} | {name: ("member", values) for name, values in listing.values.items()}
    return xr.Dataset({name: ("member", v) for name, v in {**columns, "log_prior": listing.log_prior}.items()}, coords)


def listing_of(group: xr.Dataset, log_weights: str) -> Listing:
    values = {str(name): group[name].values for name in group.coords if name != "member"}
    return Listing(group["member"].values, group["log_prior"].values, group[log_weights].values, values)


def detail_fields(kind: type) -> dict[str, tuple[type[Detail], bool]]:
    """The fields of a posterior's class that hold a `Detail`: the class of each, and whether it may be absent."""
    options = {field.name: get_args(field.type) or (field.type,) for field in fields(kind)}
    return {
        name: (first, type(None) in rest)
        for name, (first, *rest) in options.items()
        if isinstance(first, type) and issubclass(first, Detail)
    }


def detail_group(detail: Any) -> xr.Dataset:
    """Arrays and floats become variables, and integers and strings attributes."""
    variables, attrs = {}, {}
    for field in fields(detail):
        value = getattr(detail, field.name)
        if field.type in (int, str):
            attrs[field.name] = value
        else:
            variables[field.name] = (get_args(field.type)[1:][: np.ndim(value)], value)
    return xr.Dataset(variables, attrs=attrs)


def detail_of(kind: Any, group: xr.Dataset) -> Any:
    stored = {**group.attrs, **{name: variable.values for name, variable in group.variables.items()}}
    types = {field.name: field.type for field in fields(kind) if field.name in stored}
    return kind(**{name: t(stored[name]) if t in (int, float, str) else stored[name] for name, t in types.items()})


def settings_group(settings: Settings, rebuildable: bool) -> xr.Dataset:
    """The settings as JSON, in which {"array:": name} stands for a variable of the group."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if not np.ndim(value):
            return value.item()
        name = f"array_{len(arrays)}"
        arrays[name] = ([f"{name}_{axis}:" for axis in range(value.ndim)], np.array(value))
        return {"array:": name}

    attrs = {"settings": json.dumps(settings, default=set_aside), "rebuildable": int(rebuildable)}
    return xr.Dataset(arrays, attrs=attrs)


def settings_of(group: xr.Dataset) -> Settings:
    def taken_back(entry: dict[str, Any]) -> Any:
        return group[entry["array:"]].values if "array:" in entry else entry

    return json.loads(group.attrs["settings"], object_hook=taken_back)
