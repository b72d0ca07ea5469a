"""Bring a fit of an earlier format up to the present one, in memory."""

import json
from typing import Any

import numpy as np
import xarray as xr

from infocomp.core.arrays import flat
from infocomp.core.weights import ROWS, Observations, reading
from infocomp.format import groups
from infocomp.format.groups import SAMPLE_DIMS
from infocomp.laws.boxes import LINEAR

# Classes of version 1 whose objective involves no sampling, so that solving again shows whether a model is the fit's.
_SOLVED_AGAIN = ("LinearRegression", "Simplex", "MarkovChains", "ContextTrees")


def _solves_alike(tree: xr.DataTree) -> bool:
    """Whether the fit's model gives the fit's objective today. Most densities are searched in another way."""
    attrs, nodes = tree.attrs, tree.children
    if "complexity" not in nodes or "observed_data" not in nodes:
        return False
    if attrs["model"] != "Histograms":
        # Whole-number weights now count towards the sample size, and so towards a lattice's.
        return attrs["model"] in _SOLVED_AGAIN and not (attrs["model"] == "Simplex" and attrs["weights_fingerprint"])
    plain = attrs["estimator"] == "gibbs" and not attrs["resolution"] and not attrs["weights_fingerprint"]
    bounded = "mean_pieces" in nodes and (nodes["mean_pieces"]["coordinates"].values[..., 0] == LINEAR).all()
    return bool(plain and bounded and (nodes["complexity"]["lam"] >= 0.5).all())


def _settings_of_version_1(tree: xr.DataTree) -> dict[str, Any]:
    """Version 1 kept no settings, but the traces of them that it kept are checked in their place."""
    attrs, nodes = tree.attrs, tree.children
    listed = nodes.get("weights", nodes.get("members"))
    if "potentials" in attrs:
        draws = nodes.get("unconstrained", nodes.get("rung_unconstrained"))
        layout = {} if draws is None else {"variables": draws.attrs["layout"]}
        return {"potentials": json.loads(attrs["potentials"]), "probe": np.asarray(attrs["probe"]), **layout}
    if attrs["model"] == "PiecewisePolynomials" and "mean_pieces" in nodes and nodes["mean_pieces"].sizes["axis:"] == 1:
        return {"max_degree": nodes["mean_pieces"].sizes["degree:"]}
    if _solves_alike(tree):
        lam, objective = (float(nodes["complexity"][name].values.flat[0]) for name in ("lam", "objective"))
        return {"solution": {"lam": lam, "estimator": attrs["estimator"], "objective": objective}}
    if listed is None or attrs["model"] not in ("Candidates", "Net", "Countable", "Union"):
        return {}
    listing = groups.listing_of(listed.to_dataset(), "log_prior")
    settings: dict[str, Any] = {"prior": listing.log_prior, "grid": listing.values}
    # A class that holds its data wrote two zeros in place of a probe.
    if np.size(probe := listed.attrs.get("probe", ())) > 2:
        members = np.unique(np.linspace(0, listing.labels.size - 1, 4).astype(int))
        settings["probe"] = {"members": members, "points": np.array([0, 0.5, 1, 7]), "values": np.asarray(probe)}
    return settings


def _weighting(tree: xr.DataTree) -> dict[str, Any]:
    """Version 1 left out whole rows, so scores that it stored keep that reading."""
    if not tree.attrs.get("weights_fingerprint"):
        return {"weighting": "", "weighted_n": 0}
    if "data_weights" not in tree.children or "leave_one_out" in tree.children or "contexts" in tree.children:
        return {"weighting": ROWS, "weighted_n": tree.attrs.get("n", 0)}
    weights = flat(groups.unlabelled(tree["data_weights"].to_dataset())[0])
    return {"weighting": reading(weights), "weighted_n": Observations.of(weights, weights.size, reading(weights)).size}


def _from_version_1(tree: xr.DataTree, root: dict[str, Any]) -> None:
    # The members of a path's union had no attributes, so their models are unknown.
    tree.attrs = {**(tree.attrs or {**root, "model": ""}), "format_version": 2}
    tree.attrs |= _weighting(tree)
    tree["model"] = groups.settings_group(_settings_of_version_1(tree), rebuildable=False)
    for name, beside in (("unconstrained", "information"), ("rung_unconstrained", "rung_posterior")):
        if name in tree.children and beside in tree.children and set(SAMPLE_DIMS) <= set(tree[name].dims):
            group, other = tree[name].to_dataset(), tree[beside]
            labels = {d: other[d].values for d in SAMPLE_DIMS if other.sizes.get(d) == group.sizes[d]}
            tree[name] = group.assign_coords({d: labels.get(d, np.arange(group.sizes[d])) for d in SAMPLE_DIMS})
    if "trees" in tree.children and "information" in tree.children:
        loss = tree["information"]["loss"]
        tree["sample_stats"] = xr.Dataset({"draw_index": loss.copy(data=np.arange(loss.size).reshape(loss.shape))})
    for name, child in list(tree.children.items()):
        if name.startswith("member_"):
            _from_version_1(child, tree.attrs)


def migrated(tree: xr.DataTree) -> xr.DataTree:
    """The tree itself if it is current, and otherwise a copy that is."""
    if tree.attrs["format_version"] == 1:
        _from_version_1(tree := tree.copy(), {})
    return tree
