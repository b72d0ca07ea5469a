"""Find the groups that a PyMC model indexes by its data, and which variables must grow to hold new ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.frontend.build import Build
from infocomp.frontend.new_data import Sizes, holder
from infocomp.frontend.structure import bare


class Lookup(NamedTuple):
    """One place where parameters are indexed by data, as in `effect[index]`."""

    effect: Any
    axis: int
    index: Any
    groups: int
    # The free variables behind the effect.
    rvs: list[Any]


def _group_axis(build: Build, rv: Any, count: int) -> int | None:
    """The axis along which a variable has one independent entry for each of `count` groups."""
    shape = build.graph.layout[build.terms.model.free_RVs.index(rv)].shape
    axes = [axis for axis in range(rv.ndim - rv.owner.op.ndim_supp) if shape[axis] == count]
    if len(axes) > 1:
        raise Unsupported(f"{rv.name!r} has several axes of length {count}, so it is unclear which is the groups'.")
    return axes[0] if axes else None


def _lookups(build: Build, held: Any) -> list[Lookup]:
    """Those whose index depends on any of the arrays `held`."""
    found = []
    for variable in ancestors(build.terms.tempered):
        node = variable.owner
        if node and isinstance(node.op, AdvancedSubtensor) and (rvs := build.terms.parents(node.inputs[:1])):
            for axis, entry in enumerate(node.op.idx_list):
                index = None if isinstance(entry, slice) else node.inputs[1 + entry]
                by_data = index is not None and index.dtype != "bool" and not build.terms.parents([index])
                if by_data and not set(held).isdisjoint(ancestors([index])):
                    count = build.graph.shapes(build.terms.model.replace_rvs_by_values(node.inputs[:1]))[0][axis]
                    found.append(Lookup(node.inputs[0], axis, index, count, rvs))
    return found


def refuse_unseen_groups(build: Build) -> None:
    """Compiled code would read past the end of the fitted groups."""
    for lookup in _lookups(build, build.terms.data()):
        index = build.graph.evaluate([lookup.index])[0]
        if (unseen := index[(index >= lookup.groups) | (index < -lookup.groups)]).size:
            raise ValueError(
                f"The model's rows hold the group {unseen[0]}, which the fit has not seen. Hold the index in pm.Data, "
                "and give such rows as a dict in data= or test_data."
            )


def _labels(build: Build, name: str) -> np.ndarray | None:
    """The coords of the groups whose index a pm.Data holds, if they are beyond doubt."""
    held, dims, coords = holder(build.terms.model, name), build.labels.dims, build.labels.coords
    found: dict[tuple, np.ndarray] = {}
    for effect, axis, index, groups, rvs in _lookups(build, [held]):
        if bare(index) is not held:
            return None
        own = dims.get(effect.name, ())[axis : axis + 1] or [dim for rv in rvs for dim in dims.get(rv.name, ())]
        found |= {tuple(coords[dim]): coords[dim] for dim in own if len(coords.get(dim, ())) == groups}
    return next(iter(found.values())) if len(found) == 1 else None


def coded(build: Build, name: str, given: Any) -> Any:
    """Labels of groups as their places among the model's coords, and unseen ones as the places after those."""
    if np.ndim(given) != 1 or not _lookups(build, [holder(build.terms.model, name)]):
        return given
    known, values = _labels(build, name), pd.Series(given).astype(object).infer_objects()
    if pd.api.types.is_numeric_dtype(values):
        if known is not None and (unclear := values[(values >= len(known)) & values.isin(known)]).size:
            raise ValueError(
                f"In {name!r}, {unclear.iloc[0]} may be the label of a fitted group or the index of a new one. "
                "Numbers are indices, so give labels as strings."
            )
        return given
    if known is None:
        raise ValueError(
            f"{name!r} does not index one set of coords directly, so labels cannot be matched. Give numbers, as in "
            "the model's own data."
        )
    checks.refuse_missing(values.isna().to_numpy(), f"The new data {name!r}")
    return pd.factorize(np.r_[known.astype(str), np.asarray(given).astype(str)])[0][len(known) :]


def grown_sizes(build: Build, arrays: Mapping[str, np.ndarray]) -> Sizes:
    """Of the free variables that need more groups."""
    model = build.terms.model
    sizes: Sizes = {}
    new = {model[name]: pytensor.shared(v.astype(model[name].dtype)) for name, v in arrays.items()}
    for *_, index, count, rvs in _lookups(build, new):
        before, now = build.graph.evaluate([index, graph_replace([index], new, strict=False)[0]])
        if now.min() < 0 <= before.min():
            raise ValueError(f"The new data hold the group {now.min()}. Number new groups from {count} upwards.")
        if now.max() < count:
            continue
        axes = {rv: axis for rv in rvs if (axis := _group_axis(build, rv, count)) is not None}
        if not axes:
            raise Unsupported(f"The new data hold new groups, but the groups of {rvs[-1].name!r} are not independent.")
        for rv, axis in axes.items():
            if rv in [*build.terms.unnormalised, *build.terms.parents(build.terms.prior_potentials)]:
                raise Unsupported(
                    f"The new data hold new groups, but {rv.name!r} has no prior to draw them from: it is flat, "
                    "custom or constrained, or has a Potential."
                )
            old = build.graph.layout[model.free_RVs.index(rv)].shape[: rv.ndim - rv.owner.op.ndim_supp]
            size = list(sizes.get(rv.name, old))
            size[axis] = max(size[axis], int(now.max()) + 1)
            sizes[rv.name] = tuple(size)
    return sizes
