"""Build and read the DataTree that every estimator returns. `docs/format.md` describes the layout."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks
from infocomp.checks import ReliabilityWarning, Unsupported
from infocomp.quantities import QUANTITIES, Complexity, weakest

FORMAT_VERSION = 1
SAMPLE_DIMS = ("chain", "draw")
DATA_GROUPS = ("observed_data", "constant_data", "data_weights")
# Pointwise log-likelihoods are stored up to this many numbers; past it they are recomputed in chunks.
POINTWISE_LIMIT = 20_000_000
# Classes keep their data on the fit up to this many numbers; past it only sufficient statistics.
DATA_LIMIT = 200_000

# A prior that depends on the covariates alone still gives a valid evidence for the response.
COVARIATES_ONLY = "Bambi centred the covariates, or scaled its priors to them."

# A fit, or the groups that are about to become one: both are read as `groups[name][variable]`.
type Groups = xr.DataTree | Mapping[str, xr.Dataset]


@dataclass(frozen=True)
class DataRecord:
    """What a fit remembers about its data, so that unlike fits are never compared."""

    n: int
    fingerprint: str
    measure: str
    resolution: float = 0.0
    prior_uses_data: str = ""
    weights_fingerprint: str = ""
    no_pointwise: str = ""


@dataclass
class Estimate:
    """What a model hands back: the numbers, the groups that go with them, and how they were made."""

    complexity: Complexity
    method: str
    groups: dict[str, xr.Dataset]
    attrs: dict[str, Any] = field(default_factory=dict)


def draws_group(
    values: Mapping[str, np.ndarray],
    chains: int,
    dims: Mapping[str, Sequence[str | None]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Label arrays whose first axis runs over the draws of all chains, one chain after another."""
    shaped = {name: np.reshape(v, (chains, len(v) // chains, *v.shape[1:])) for name, v in values.items()}
    draws = next(iter(shaped.values())).shape[1]
    labels = {"chain": np.arange(chains), "draw": np.arange(draws), **(coords or {})}
    group = labelled(shaped, dims, labels, SAMPLE_DIMS)
    group.attrs["sample_dims"] = list(SAMPLE_DIMS)
    return group


def labelled(
    values: Mapping[str, np.ndarray],
    dims: Mapping[str, Sequence[str | None]] | None = None,
    coords: Mapping[str, Any] | None = None,
    leading: tuple[str, ...] = (),
) -> xr.Dataset:
    """Label arrays as ArviZ does: an unnamed axis i of `v` is called `v_dim_i` and counts from 0."""
    variables, labels = {}, {}
    for name, value in values.items():
        given = [*(dims or {}).get(name, ()), *[None] * value.ndim][: value.ndim - len(leading)]
        names = (*leading, *(dim or f"{name}_dim_{i}" for i, dim in enumerate(given)))
        variables[name] = (names, value)
        for dim, size in zip(names, value.shape, strict=True):
            known = (coords or {}).get(dim)
            labels[dim] = known if known is not None and len(known) == size else np.arange(size)
    return xr.Dataset(variables, labels)


def stacked(groups: Groups, group: str, name: str) -> np.ndarray:
    """One variable with chain and draw merged into a first axis."""
    values = groups[group][name].variable.transpose(*SAMPLE_DIMS, ...).values
    return values.reshape(-1, *values.shape[2:])


def columns(groups: Groups, name: str) -> np.ndarray:
    """A posterior variable as draws × numbers."""
    values = stacked(groups, "posterior", name)
    return values.reshape(len(values), -1)


def variable_names(posterior: xr.Dataset, var_names: Any, fitting: float = np.inf) -> list[str]:
    """A user's `var_names`, checked. By default: all of them, as far as `fitting` numbers go without crowding."""
    known = [str(name) for name in posterior.data_vars]
    if var_names is not None:
        return [checks.choice(name, "Each of var_names", known) for name in checks.several(var_names, "var_names")]
    names: list[str] = []
    for name in known:
        size = np.prod([length for dim, length in posterior[name].sizes.items() if dim not in SAMPLE_DIMS])
        if 2 * size <= fitting or size == 1 <= fitting:
            names, fitting = [*names, name], fitting - size
    return names or known[:1]


def elements(groups: Groups, name: str) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
    """Each number of a posterior variable: its label as `az.summary` writes it, its index, and its draws."""
    variable = groups["posterior"][name].transpose(*SAMPLE_DIMS, ...)
    draws = stacked(groups, "posterior", name)
    for index in np.ndindex(draws.shape[1:]):
        label = ", ".join(str(variable[dim].values[i]) for dim, i in zip(variable.dims[2:], index, strict=True))
        yield f"{name}[{label}]" if index else name, index, draws[(slice(None), *index)]


def redrawn(group: xr.Dataset, rows: np.ndarray, chains: int) -> xr.Dataset:
    """A group of draws made of some of another's, counted one chain after another."""
    chain, draw = (
        xr.Variable(SAMPLE_DIMS, index.reshape(chains, -1)) for index in np.divmod(rows, group.sizes["draw"])
    )
    picked = group.drop_vars(SAMPLE_DIMS, errors="ignore").isel(chain=chain, draw=draw)
    return picked.assign_coords(chain=np.arange(chains), draw=np.arange(len(rows) // chains))


def weights_group(log_weights: np.ndarray, log_prior: np.ndarray, labels: Any) -> xr.Dataset:
    """The `weights` group: the exact posterior over members that can be listed."""
    table = {"weight": np.exp(log_weights), "log_weight": log_weights, "log_prior": log_prior}
    return xr.Dataset({name: ("member", values) for name, values in table.items()}, {"member": labels})


def saveable(labels: Any) -> np.ndarray:
    """Labels in a form that netCDF and Zarr can save: numbers, times or strings."""
    index = pd.Index(list(labels), tupleize_cols=False)
    plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufMm"
    return index.to_numpy() if plain else np.array([str(label) for label in index])


def sample_shape(groups: Groups, group: str = "posterior") -> tuple[int, int]:
    """The numbers of chains and draws."""
    sizes = groups[group].sizes
    return sizes["chain"], sizes["draw"]


def sample_size(groups: Groups, group: str = "posterior") -> int:
    """The number of draws over all chains."""
    return prod(sample_shape(groups, group))


def information(log_lik: np.ndarray, log_w: np.ndarray, chains: int) -> xr.Dataset:
    """The `information` group: each draw's loss and its log density against the prior."""
    return draws_group({"loss": -log_lik, "log_w": log_w}, chains)


def observed(x: np.ndarray, weights: np.ndarray | None = None) -> dict[str, xr.Dataset]:
    """The groups that keep a class's data, if it is small enough to keep."""
    if x.size > DATA_LIMIT:
        return {}
    groups = {"observed_data": labelled({"x": x.copy()})}
    if weights is not None:
        groups["data_weights"] = labelled({"x": weights})
    return groups


def complexity_group(rows: Complexity | Sequence[Complexity], n: int) -> xr.Dataset:
    """The `complexity` group, of one fit or along a path."""
    table = [rows] if isinstance(rows, Complexity) else list(rows)

    def column(values: list[Any], **attrs: Any) -> xr.Variable:
        if isinstance(rows, Complexity):
            return xr.Variable((), values[0], attrs)
        return xr.Variable("lam", np.array(values), attrs)

    variables = {"lam": column([row.lam for row in table]), "n": xr.Variable((), n)}
    for name in QUANTITIES:
        cells = [getattr(row, name) for row in table]
        variables[name] = column(
            [float(cell.value) for cell in cells], kind=weakest(cell.kind for cell in cells), units="nats"
        )
        if bounds := [cell.error_bound for cell in cells if cell.error_bound is not None]:
            variables[name].attrs["error_bound"] = max(bounds)
        variables[f"{name}_mcse"] = column([float(cell.mcse) for cell in cells])
    variables["reliable"] = column([not row.reasons for row in table])
    variables["reason"] = column([" ".join(row.reasons) for row in table])
    return xr.Dataset(variables)


def laid_out(estimator: str, estimate: Estimate, record: DataRecord) -> dict[str, xr.Dataset]:
    """Every node of a fit, by its path."""
    groups = {**estimate.groups, "complexity": complexity_group(estimate.complexity, record.n)}
    # ArviZ reads `log_likelihood` as the term that made the posterior, which holds only for plain Bayes.
    plain = estimator == "gibbs" and estimate.complexity.lam == 1 and not record.weights_fingerprint
    if plain and "pointwise" in groups and record.measure != "loss":
        groups["log_likelihood"] = groups["pointwise"]
    return {"/": root(record, estimator=estimator, method=estimate.method, **estimate.attrs), **groups}


def build(estimator: str, estimate: Estimate, record: DataRecord) -> xr.DataTree:
    """Make the fit, and warn if it cannot be trusted."""
    warn(estimate.complexity.reasons)
    return xr.DataTree.from_dict(laid_out(estimator, estimate, record))


def root(record: DataRecord, **attrs: Any) -> xr.Dataset:
    """The node that names the format, the data and the estimator."""
    return xr.Dataset(
        attrs={"inference_library": "infocomp", "format_version": FORMAT_VERSION, **vars(record), **attrs}
    )


def nested(name: str, nodes: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """A whole fit as a group of another."""
    return {f"{name}/{path}".rstrip("/"): node for path, node in nodes.items()}


def subfit(fit: Groups, name: str) -> Groups:
    """The reverse of `nested`."""
    if isinstance(fit, xr.DataTree):
        return fit.children[name]
    return {path.removeprefix(f"{name}/"): node for path, node in fit.items() if path.startswith(f"{name}/")}


def named_fits(fits: Any) -> Mapping[Any, xr.DataTree]:
    """A user's dict of fits, which must be of the same data."""
    if isinstance(fits, xr.DataTree) or not isinstance(fits, Mapping) or not fits:
        raise TypeError("fits must be a dict of fits by name, with at least one entry.")
    refuse_unlike({name: record_of(check(fit)) for name, fit in fits.items()})
    return fits


def refuse_unlike(records: Mapping[Any, DataRecord]) -> None:
    """Code lengths and scores compare only on the same data, measured in the same way."""
    (first, one), *others = records.items()
    for name, other in others:
        pair = f"{first!r} and {name!r}"
        if (one.fingerprint, one.weights_fingerprint) != (other.fingerprint, other.weights_fingerprint):
            raise ValueError(f"{pair} have different data or data_weights, so they cannot be compared.")
        if one.measure != other.measure:
            raise ValueError(f"The losses of {pair} are of different kinds, {one.measure} and {other.measure}.")
        if one.resolution != other.resolution:
            raise ValueError(
                f"{pair} read the data at different resolutions, {one.resolution:g} and {other.resolution:g}. "
                "Give the classes the same resolution=; 0 takes the values as exact."
            )
        if one.n != other.n and not (one.no_pointwise or other.no_pointwise):
            raise ValueError(f"{pair} score different numbers of observations, {one.n} and {other.n}.")


def record_of(fit: xr.DataTree) -> DataRecord:
    """What the fit remembers about its data."""
    fields = {name: fit.attrs[name] for name in DataRecord.__dataclass_fields__}
    return DataRecord(**{**fields, "n": int(fields["n"]), "resolution": float(fields["resolution"])})


def warn(reasons: Sequence[str], category: type[Warning] = ReliabilityWarning) -> None:
    """Warn at the user's own line."""
    if reasons:
        package = (str(Path(__file__).parent),)
        warnings.warn(" ".join(reasons), category, skip_file_prefixes=package)


def load(path: str | Path) -> xr.DataTree:
    """Read a fit or a path that ``to_netcdf`` or ``to_zarr`` saved, whole, and check that this version knows it."""
    if not isinstance(path, str | PathLike):
        raise TypeError(f"path must name a file, not {type(path).__name__}.")
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    try:
        fit = xr.load_datatree(path, engine="zarr" if Path(path).is_dir() else "h5netcdf")
    except (OSError, ValueError) as error:
        raise ValueError(f"{str(path)!r} is cut short, or is not a saved fit: {error}") from None
    return check(fit, path=None)


def need(fit: xr.DataTree, *groups: str) -> None:
    """Refuse a fit from which some of these groups have been taken."""
    if lost := [name for name in groups if name not in fit.children]:
        raise ValueError(f"This fit has lost its `{lost[0]}` group. Use the whole fit.")


def check(fit: Any, *, path: bool | None = False) -> xr.DataTree:
    """Refuse anything but a fit that this version can read. `path` says which kind is wanted."""
    if not isinstance(fit, xr.DataTree) or not isinstance(fit.attrs.get("format_version"), Integral):
        raise TypeError(
            f"Expected a fit from ic.gibbs, ic.mdl or another infocomp estimator, but this {type(fit).__name__} "
            "is not one. Open a saved fit with ic.load or xarray.open_datatree."
        )
    if fit.attrs["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"This fit has format version {fit.attrs['format_version']}, and this infocomp reads up to "
            f"{FORMAT_VERSION}. Upgrade infocomp."
        )
    need(fit, "complexity")
    if lost := sorted({"estimator", "method", "model", *DataRecord.__dataclass_fields__} - fit.attrs.keys()):
        raise ValueError(f"This fit has lost its attributes {lost}. Use the whole fit.")
    if "posterior" in fit.children and not set(SAMPLE_DIMS) <= set(fit["posterior"].dims):
        raise ValueError("This fit has lost its chain or draw dimension. Select with lists, as in fit.sel(chain=[0]).")
    if path is not None and path != ("lam" in fit["complexity"].dims):
        raise Unsupported(
            "Expected the result of ic.path, but this is a single fit."
            if path
            else "This is a path over several λ. Take one fit from it with ic.at(path, lam)."
        )
    return fit


def lam_of(fit: Groups) -> float:
    """The fit's λ."""
    return float(fit["complexity"]["lam"])


def doubts_of(refit: Groups) -> str:
    """What a sampler held against the draws of a refit."""
    return refit["unconstrained"].attrs.get("doubts", "") if "unconstrained" in refit else ""


def flat_points(group: Any, leading: int = 0) -> np.ndarray:
    """Join a group's variables, by name, along one last axis of observations, keeping `leading` first axes."""
    arrays = [group[name].values for name in sorted(group.data_vars)]
    arrays = [array.reshape(*array.shape[:leading], -1) for array in arrays]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def weights_of(fit: xr.DataTree) -> np.ndarray:
    """The weight of each observation in the fit."""
    if "data_weights" in fit.children:
        return flat_points(fit["data_weights"])
    if fit.attrs["weights_fingerprint"]:
        raise Unsupported("This fit has data_weights that were too many to store.")
    return np.ones(fit.attrs["n"])
