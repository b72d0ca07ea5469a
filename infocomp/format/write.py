"""Build the DataTree of a posterior or of a path."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import xarray as xr

from infocomp.core.arrays import Draws, Selection
from infocomp.core.doubts import explain
from infocomp.core.model import Posterior
from infocomp.core.origin import Origin
from infocomp.core.paths import Path, Rungs
from infocomp.core.quantities import APPROXIMATION, QUANTITIES, Complexity, weakest
from infocomp.format import groups
from infocomp.format.groups import CHOICE, dataset
from infocomp.format.guard import guarded, is_bayes
from infocomp.format.labels import tree_of

# The nodes of a tree, by their paths.
type Nodes = dict[str, xr.Dataset]


def _complexity(rows: Sequence[Complexity], n: int, along: bool) -> xr.Dataset:
    def column(values: list[Any], **attrs: Any) -> xr.Variable:
        return xr.Variable("lam", np.array(values), attrs) if along else xr.Variable((), values[0], attrs)

    variables = {"lam": column([row.lam for row in rows]), "n": xr.Variable((), n)}
    for name in QUANTITIES:
        cells = [getattr(row, name) for row in rows]
        variables[name] = column([float(c.value) for c in cells], kind=weakest(c.kind for c in cells), units="nats")
        if bounds := [cell.error_bound for cell in cells if cell.error_bound is not None]:
            variables[name].attrs["error_bound"] = max(bounds)
        variables[f"{name}_mcse"] = column([float(cell.mcse) for cell in cells])
    variables["reliable"] = column([not row.doubts for row in rows])
    variables["reason"] = column([explain(row.doubts) for row in rows])
    return xr.Dataset(variables)


def _unconstrained(x: np.ndarray, chains: int) -> xr.Dataset:
    return dataset(Draws({"x": x}, chains, {"x": ["coordinate:"]}))


def _member(k: int, nodes: Nodes) -> Nodes:
    return {f"member_{k}/{path}".rstrip("/"): node for path, node in nodes.items()}


def _origin(origin: Origin, estimator: str, method: str, notes: Mapping[str, Any]) -> Nodes:
    attrs = {"inference_library": "infocomp", "format_version": groups.VERSION, **vars(origin.record)}
    attrs |= {"estimator": estimator, "method": method, "model": origin.model, **notes}
    nodes = {"/": xr.Dataset(attrs=attrs), "model": groups.settings_group(origin.settings, origin.rebuildable)}
    data = origin.data
    for field, name in groups.DATA.items():
        if values := getattr(data, field):
            nodes[name] = groups.labelled({key: v.copy() for key, v in values.items()}, data.dims, data.coords)
    if data.atoms is not None:
        nodes["atoms"] = xr.Dataset({"value": ("atom:", data.atoms[0]), "share": ("atom:", data.atoms[1])})
    return nodes


def _fit(posterior: Posterior, origin: Origin, var_names: Sequence[str] | None) -> Nodes:
    names = None
    if var_names is not None:
        known = posterior.names()
        names = [name for name in var_names if name in known] or known[:1]
    draws, chains = posterior.variables(names), posterior.draws.chains
    shown = [name for name in names or draws if name in draws]
    nodes = {"posterior": dataset(draws.only(shown))}
    if rest := [name for name in draws if name not in shown]:
        nodes["unreported"] = dataset(draws.only(rest))
    nodes["information"] = dataset(Draws({"loss": -posterior.log_lik, "log_w": posterior.log_ratios()}, chains))
    nodes["complexity"] = _complexity([posterior.complexity], origin.record.size, along=False)
    if posterior.statistics:
        nodes["sample_stats"] = dataset(Draws(posterior.statistics, chains))
    if posterior.unconstrained is not None:
        nodes["unconstrained"] = _unconstrained(posterior.unconstrained, chains)
    if listing := posterior.listing:
        nodes["weights"] = groups.listing_group(
            listing, weight=np.exp(listing.log_weights), log_weight=listing.log_weights
        )
    for name in groups.detail_fields(type(posterior)):
        if detail := getattr(posterior, name):
            nodes[name] = groups.detail_group(detail)
    if posterior.keeps_pointwise():
        nodes["pointwise"] = dataset(posterior.kept_pointwise())
        record = origin.record
        if is_bayes(posterior.estimator, posterior.complexity.lam, record.weights_fingerprint, record.measure):
            nodes["log_likelihood"] = nodes["pointwise"]
    if scores := posterior.kept_scores():
        dims = dict.fromkeys(("elpd", "lppd"), ("x_dim_0",))
        nodes["leave_one_out"] = groups.labelled({"elpd": scores.elpd, "lppd": scores.lppd}, dims, {})
    marks = {"restricted": int(posterior.restricted), "guarantee": posterior.guarantee}
    notes = {**posterior.notes, **{name: mark for name, mark in marks.items() if mark}}
    nodes |= _origin(origin, posterior.estimator, posterior.method, notes)
    for k, (part, its_origin) in enumerate(zip(posterior.parts, origin.parts, strict=True)):
        nodes |= _member(k, _fit(part, its_origin, var_names))
    return nodes


def _selection(found: Selection) -> xr.Dataset:
    curve = {"criterion": ("lam", found.criterion, {"long_name": found.meaning}), "criterion_mcse": ("lam", found.mcse)}
    curve |= {} if found.difference_se is None else {"difference_se": ("lam", found.difference_se)}
    choice = dict(zip(CHOICE, astuple(found.choice), strict=True))
    verdict = {name: getattr(found, name) for name in ("at_edge", "flat", "reliable", "reason")}
    return xr.Dataset(curve | choice | verdict, {"lam": found.lam}, found.notes)


def fit(
    posterior: Posterior,
    origin: Origin,
    var_names: Sequence[str] | None = None,
    *,
    selection: Selection | None = None,
    ess: float | None = None,
) -> xr.DataTree:
    """A fit. Each part of a union reports those of `var_names` that it has."""
    nodes = _fit(posterior, origin, var_names)
    if selection:
        nodes["selection"] = _selection(selection)
    if ess is not None:
        nodes["complexity"]["ess"] = float(ess)
    return guarded(tree_of(nodes))


def _rungs(rungs: Rungs) -> xr.Dataset:
    ladder, reasons = rungs.ladder, np.array([explain(doubts) for doubts in rungs.doubts])
    each = {"lam": 1 / ladder.beta, "log_z": ladder.log_z, "log_z_mcse": ladder.log_z_mcse, "reason": reasons}
    each |= {"log_likelihood": ladder.log_lik, "control": ladder.control}
    attrs = {"chains": ladder.chains, "normalised": int(rungs.normalised), "sampler": rungs.sampler}
    return xr.Dataset({name: (("rung:", "sample:")[: v.ndim], v) for name, v in each.items()}, attrs=attrs)


def _origins(origin: Origin, method: str, notes: Mapping[str, Any]) -> Nodes:
    nodes = _origin(origin, "gibbs", method, notes)
    for k, part in enumerate(origin.parts):
        nodes |= _member(k, _origins(part, method, {}))
    return nodes


def path(found: Path, origin: Origin, wbic: np.ndarray, wbic_mcse: np.ndarray) -> xr.DataTree:
    """A path."""
    table = _complexity(found.rows, origin.record.size, along=True)
    table["wbic"] = ("lam", wbic, {"kind": APPROXIMATION, "units": "nats"})
    table["wbic_mcse"] = ("lam", wbic_mcse)
    nodes = {"complexity": table}
    if found.rungs and found.draws and found.unconstrained is not None:
        nodes["rungs"], nodes["rung_posterior"] = _rungs(found.rungs), dataset(found.draws)
        nodes["rung_unconstrained"] = _unconstrained(found.unconstrained, found.draws.chains)
    if found.listing and found.totals is not None:
        nodes["members"] = groups.listing_group(found.listing, log_likelihood=found.totals)
    return tree_of(nodes | _origins(origin, found.method, found.notes))
