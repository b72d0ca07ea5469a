"""Compare PyMC models by their log densities, where their structure cannot tell whether they are the same."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import graph_replace

from infocomp.core.origin import Origin, other_model
from infocomp.frontend.build import Build
from infocomp.frontend.new_data import covariates, holder, view_of, with_data
from infocomp.frontend.terms import value_of


def in_stored_order(build: Build, signature: str) -> pm.Model | None:
    """A view of a model that declares the fit's variables in another order, as `Model.copy()` may."""
    model, names = build.terms.model, re.findall(r"(?:^|, )(.+?)\[[\d, ]*\]", signature)
    own = [rv.name for rv in model.free_RVs]
    if names == own or sorted(names) != sorted(own):
        return None
    return view_of(model, free_RVs=[model[name] for name in names])


def on_stored_rows(build: Build, origin: Origin) -> Build:
    """With the fit's own rows in its pm.Data, as far as they can be put back."""
    observed, changed = origin.data.observed, {}
    lengths = {origin.record.n, *(len(values) for values in observed.values() if values.ndim)}
    for name, values in {**origin.data.constant, **observed}.items():
        held = holder(build.source.model, name)
        if held is not None and lengths & set(values.shape) and not np.array_equal(held.get_value(), values):
            changed[name] = values
    with suppress(ValueError):
        return with_data(build, changed) if changed else build
    raise other_model("it does not take the fit's own data.")


def same_on_shared_rows(build: Build, other: Build) -> bool:
    """Whether a model that is written differently has the same prior, and the same likelihood of this one's rows."""

    def arrays(one: Build) -> list[Any]:
        found = sorted(covariates(one, one.terms.tempered), key=lambda variable: value_of(variable).shape[1:])
        return [
            *found,
            *(one.terms.model.rvs_to_values[rv] for rv in one.terms.tempered if rv not in one.terms.model.potentials),
        ]

    names = [{v.name for v in covariates(one, one.terms.tempered) if v.name} for one in (build, other)]
    if all(names) and names[0] != names[1]:
        return False
    ours, theirs = build.graph.evaluate(arrays(build)), other.graph.evaluate(arrays(other))
    if [a.shape[1:] for a in ours] != [b.shape[1:] for b in theirs] or len(build.graph.logp) != len(other.graph.logp):
        return False
    rows = {v: np.resize(a, b.shape).astype(v.dtype) for v, a, b in zip(arrays(other), ours, theirs, strict=True)}
    replaced = {v: v.type.filter_variable(pytensor.tensor.constant(values)) for v, values in rows.items()}
    densities = graph_replace(list(other.graph.logp.values()), replaced, strict=False)
    for x in build.graph.probe_points:
        own = build.graph.evaluate(list(build.graph.logp.values()), x, lenient=True)
        for a, b in zip(own, other.graph.evaluate(densities, x, lenient=True), strict=True):
            if not np.allclose(a.ravel()[: b.size], b.ravel()[: a.size], rtol=1e-6, equal_nan=True):
                return False
    return True
