"""Read a user's DataTree, which may be old, thinned or damaged, as typed arrays."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp.checks import Unsupported
from infocomp.core.arrays import Choice, Detail, Draws, LeftOut, Listing, Selection, flat
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.model import Binding, Posterior
from infocomp.core.origin import Data, DataRecord, Origin, refuse_unlike
from infocomp.core.paths import Path, Rungs
from infocomp.core.quantities import QUANTITIES, Complexity, Quantity
from infocomp.format import groups
from infocomp.format.groups import CHOICE, SAMPLE_DIMS
from infocomp.format.guard import guarded
from infocomp.format.labels import with_originals
from infocomp.format.migrate import migrated
from infocomp.numerics.multistate import Ladder

_RECORD = [field.name for field in fields(DataRecord)]
_THINNING = "To thin a fit, use fit.isel(draw=slice(None, None, 10))."


def _doubts(reason: Any) -> tuple[Doubt, ...]:
    return (Doubt(Kind.SAVED, str(reason)),) if reason else ()


class Fit:
    """A fit or a path. Each part is read when it is first asked for.

    Its draws are those of its `posterior` group, or of the `whole` fit that it is a member of. The other groups are cut
    to match, so it makes no difference whether a user has thinned that group alone.
    """

    def __init__(self, tree: xr.DataTree, whole: "Fit | None" = None) -> None:
        self._tree, self._whole, attrs = tree, whole, tree.attrs
        self.estimator, self.method, self.model = attrs["estimator"], attrs["method"], attrs["model"]
        self.record = DataRecord(*(field.type(attrs[field.name]) for field in fields(DataRecord)))  # type: ignore[operator]

    def _has(self, name: str) -> bool:
        return name in self._tree.children

    def _group(self, name: str) -> xr.Dataset:
        if not self._has(name):
            raise ValueError(f"This fit has lost its `{name}` group. Use the whole fit.")
        return self._tree.children[name].to_dataset()

    @cached_property
    def _labels(self) -> dict[str, Any]:
        """Of the chains and draws."""
        group = self._group("rung_posterior" if self.is_path else "posterior")
        if not set(SAMPLE_DIMS) <= set(group.dims):
            raise ValueError("This fit has lost its chain or draw dimension. Select with lists: fit.sel(chain=[0]).")
        if not group.sizes["chain"] * group.sizes["draw"]:
            raise ValueError(f"This fit has no draws left. {_THINNING}")
        own = {dim: group.get_index(dim) for dim in SAMPLE_DIMS}
        if self._whole and all(self._whole._labels[dim].isin(own[dim]).all() for dim in own):
            return self._whole._labels
        return own

    def _sampled(self, name: str) -> xr.Dataset:
        group = self._group(name)
        for dim, labels in self._labels.items():
            held = group.get_index(dim) if dim in group.dims else labels[:0]
            if not held.equals(labels):
                if not (held.is_unique and labels.isin(held).all()):
                    raise ValueError(f"The `{name}` group lacks some {dim}s of this fit's posterior. {_THINNING}")
                if not self._whole and labels.equals(pd.RangeIndex(len(labels))):
                    raise ValueError(
                        f"Only the posterior was cut, and its {dim}s count from 0 as if renumbered, so they cannot be "
                        f"matched with the `{name}` group's. {_THINNING}"
                    )
                group = group.isel({dim: held.get_indexer(labels)})
        return group

    def _draws(self, name: str) -> Draws:
        return groups.draws_of(self._sampled(name))

    @cached_property
    def is_path(self) -> bool:
        return "lam" in self._group("complexity").dims

    @cached_property
    def rows(self) -> list[Complexity]:
        """The numbers at each λ."""
        group = self._group("complexity").variables
        table = {name: np.atleast_1d(variable.values) for name, variable in group.items()}

        def cell(name: str, i: int) -> Quantity:
            attrs = group[name].attrs
            return Quantity(
                float(table[name][i]), float(table[f"{name}_mcse"][i]), attrs["kind"], attrs.get("error_bound")
            )

        return [
            Complexity(float(lam), **{name: cell(name, i) for name in QUANTITIES}, doubts=_doubts(table["reason"][i]))
            for i, lam in enumerate(table["lam"])
        ]

    @property
    def complexity(self) -> Complexity:
        return self.rows[0]

    @property
    def wbic(self) -> tuple[np.ndarray, np.ndarray]:
        """A path's values, and their errors."""
        table = self._group("complexity")
        return table["wbic"].values, table["wbic_mcse"].values

    @cached_property
    def parts(self) -> list["Fit"]:
        """Of a union's members."""
        count = 1 + max((int(name[7:]) for name in self._tree.children if name.startswith("member_")), default=-1)
        for k in range(count):
            self._group(f"member_{k}")
        return [Fit(self._tree.children[f"member_{k}"], self) for k in range(count)]

    def alone(self) -> "Fit":
        """A union of one member is that member."""
        return self.parts[0].alone() if len(self.parts) == 1 and not self.is_path else self

    def chosen(self) -> "Fit":
        """The member that has all of a union's weight, as under MDL; otherwise the fit itself."""
        held = np.flatnonzero(self.listing.log_weights > -np.inf if self.parts and self.listing else [])
        return self.parts[held[0]].chosen() if len(held) == 1 else self

    @cached_property
    def origin(self) -> Origin:
        model = self._group("model")
        stored: dict[str, Any] = {"dims": {}, "coords": {}}
        for field, name in groups.DATA.items():
            if self._has(name):
                stored[field], dims, coords = groups.unlabelled(self._group(name))
                stored["dims"], stored["coords"] = dims | stored["dims"], coords | stored["coords"]
        settings, parts = groups.settings_of(model), [part.origin for part in self.parts]
        return Origin(self.model, settings, bool(model.attrs["rebuildable"]), self.record, Data(**stored), parts)

    @cached_property
    def draws(self) -> Draws:
        """The variables that the fit reports."""
        return self._draws("posterior")

    @property
    def size(self) -> int:
        """The number of draws over all chains; 0 if they have been taken away."""
        return len(self._labels["chain"]) * len(self._labels["draw"]) if self._has("posterior") else 0

    @property
    def listing(self) -> Listing | None:
        return groups.listing_of(self._group("weights"), "log_weight") if self._has("weights") else None

    @property
    def has_pointwise(self) -> bool:
        return self._has("pointwise")

    def pointwise(self) -> np.ndarray:
        """Draws × observations."""
        values = flat(self._draws("pointwise").values, 1)
        if values.shape[1] != self.record.n:
            raise ValueError("This fit has lost some observations of its `pointwise` group. Use the whole fit.")
        return values

    def per_observation(self, values: np.ndarray, name: str, rows: np.ndarray | None = None) -> xr.DataArray:
        """One value a row, with the observed variable's dims. Several variables lie end to end, each value labelled.

        `rows` picks and repeats them, along one dimension.
        """
        if rows is not None:
            whole = self.per_observation(values, name)
            return (whole if whole.ndim == 1 else whole.stack(observation=whole.dims).reset_index("observation"))[rows]
        source = self._group("pointwise").isel(chain=0, draw=0, drop=True) if self.has_pointwise else xr.Dataset()
        if not self.has_pointwise and self._has("observed_data"):
            source = self._group("observed_data")
        names = sorted(map(str, source.data_vars))
        if sum(source[variable].size for variable in names) != values.size:
            return xr.DataArray(values, {"observation": np.arange(values.size)}, name=name)
        if len(names) == 1:
            return source[names[0]].copy(data=values.reshape(source[names[0]].shape)).rename(name)
        one = groups.draws_of(source.expand_dims(SAMPLE_DIMS))
        labels = [label for variable in names for label, _, _ in one.elements(variable)]
        owners = np.repeat(names, [source[variable].size for variable in names])
        return xr.DataArray(values, {"observation": labels, "variable": ("observation", owners)}, "observation", name)

    @property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """A density's recurring values, and their shares of the data."""
        if not self._has("atoms"):
            return np.empty(0), np.empty(0)
        return self._group("atoms")["value"].values, self._group("atoms")["share"].values

    @property
    def left_out(self) -> LeftOut | None:
        if not self._has("leave_one_out"):
            return None
        return LeftOut(*(self._group("leave_one_out")[name].values for name in ("elpd", "lppd")))

    @property
    def selection(self) -> Selection:
        if not self._has("selection"):
            raise Unsupported("This fit did not come from ic.select_lambda.")
        table = self._group("selection")
        curve = [table[name].values for name in ("lam", "criterion", "criterion_mcse")]
        # A fit that an earlier release saved does not know the error of its choice.
        choice = Choice(*(table[name].item() if name in table else np.nan for name in CHOICE))
        verdict = [table[name].item() for name in ("at_edge", "flat", "reliable", "reason")]
        paired = table["difference_se"].values if "difference_se" in table else None
        return Selection(*curve, table["criterion"].attrs["long_name"], choice, *verdict, table.attrs, paired)  # type: ignore[call-arg]

    def divergences(self) -> dict[str, tuple[np.ndarray, float]]:
        """Those that were added, by name: chains × draws, and the error of their integration."""
        group = self._group("information") if self._has("information") else {}
        names = [name for name in ("rho_divergence", "rho_spread") if name in group]
        return {name: (np.atleast_2d(group[name].values), group[name].attrs["error"]) for name in names}

    def with_divergence(self, name: str, values: np.ndarray, notes: Mapping[str, Any]) -> xr.DataTree:
        """A copy of the fit with one more of them."""
        tree, group = self.tree(), self._sampled("information")
        tree["information"] = group.assign({name: (SAMPLE_DIMS, values.reshape(group.sizes["chain"], -1), notes)})
        return tree

    def tree(self) -> xr.DataTree:
        """A copy of the DataTree."""
        return guarded(self._tree.copy())

    def detail[D: Detail](self, kind: type[Posterior], wanted: type[D]) -> D | None:
        """One detail of a class of posterior, if this fit has it."""
        name = next(name for name, (detail, _) in groups.detail_fields(kind).items() if detail is wanted)
        return groups.detail_of(wanted, self._group(name)) if self._has(name) else None

    def posterior[T: Posterior](self, kind: type[T], binding: Binding | None = None, parts: Any = ()) -> T:
        """The posterior that the fit was built from."""
        draws, information, attrs = self.draws, self._draws("information"), self._tree.attrs
        if self._has("unreported"):
            rest = self._draws("unreported")
            draws = replace(draws, values={**rest.values, **draws.values})
        details = {
            name: groups.detail_of(detail, self._group(name))
            for name, (detail, optional) in groups.detail_fields(kind).items()
            if self._has(name) or not optional
        }
        found = kind(binding, self.complexity, draws, -information["loss"], information["log_w"], **details)
        found.estimator, found.method, found.parts = self.estimator, self.method, parts
        found.restricted, found.guarantee = bool(attrs.get("restricted")), attrs.get("guarantee", "")
        for field in kind.requires:
            self._group({"listing": "weights", "statistics": "sample_stats"}.get(field, field))
        found.listing = self.listing
        if "statistics" in kind.requires:
            found.statistics = self._draws("sample_stats").values
        if "unconstrained" in kind.requires:
            found.unconstrained = self._draws("unconstrained")["x"]
        return found

    @cached_property
    def path(self) -> Path:
        notes = {name: self._tree.attrs[name] for name in ("tempered", "potentials") if name in self._tree.attrs}
        found = Path(self.rows, self.method, notes)
        if self._has("members"):
            group = self._group("members")
            return replace(found, listing=groups.listing_of(group, "log_prior"), totals=group["log_likelihood"].values)
        if not notes:
            return found
        group = self._group("rungs")
        arrays = [group[name].values for name in ("log_z", "log_z_mcse", "log_likelihood", "control")]
        ladder = Ladder(1 / group["lam"].values, *arrays, int(group.attrs["chains"]))  # type: ignore[call-arg]
        if not np.array_equal(self._labels["chain"], range(ladder.beta.size)):
            raise ValueError("This path has lost some of its rungs, which are its chains. Select only along draw.")
        doubts = [_doubts(reason) for reason in group["reason"].values]
        rungs = Rungs(ladder, doubts, bool(group.attrs["normalised"]), group.attrs["sampler"])
        draws, x = self._draws("rung_posterior"), self._draws("rung_unconstrained")["x"]
        return replace(found, rungs=rungs, draws=draws, unconstrained=x, kept=self._labels["draw"].to_numpy())


def read(tree: Any, *, path: bool | None = False) -> Fit:
    """Refuse anything but a fit that this version can read. `path` says which kind is wanted."""
    if isinstance(tree, Fit):
        return tree
    if not isinstance(tree, xr.DataTree) or not isinstance(tree.attrs.get("format_version"), Integral):
        if isinstance(tree, xr.DataTree | xr.Dataset) and "draw" in tree.dims:
            raise TypeError(f"This is one group of draws, as az.thin and az.extract give, not a whole fit. {_THINNING}")
        raise TypeError(
            f"Expected a fit from ic.gibbs, ic.mdl or another infocomp estimator, but this {type(tree).__name__} "
            "is not one. Open a saved fit with ic.load or xarray.open_datatree."
        )
    if (version := tree.attrs["format_version"]) > groups.VERSION:
        raise ValueError(
            f"This fit has format version {version}, and this infocomp reads up to {groups.VERSION}. Upgrade infocomp."
        )
    added = {"weighting", "weighted_n"} if version == 1 else set()
    if lost := sorted({"estimator", "method", "model", *_RECORD} - added - tree.attrs.keys()):
        raise ValueError(f"This fit has lost its attributes {lost}. Use the whole fit.")
    fit = Fit(migrated(tree))
    if fit.is_path and path is False:
        raise Unsupported("This is a path over several λ. Take one fit from it with ic.at(path, lam).")
    if path and not fit.is_path:
        raise Unsupported("Expected the result of ic.path, but this is a single fit.")
    return fit


def is_fit(value: Any) -> bool:
    """Whether an argument that may be other things is meant as a fit."""
    return isinstance(value, xr.DataTree | xr.Dataset | Fit)


def read_all(trees: Any) -> dict[Any, Fit]:
    """A user's dict of fits, which must be of the same data."""
    if is_fit(trees) or not isinstance(trees, Mapping) or not trees:
        raise TypeError("fits must be a dict of fits by name, with at least one entry.")
    fits = {name: read(tree) for name, tree in trees.items()}
    refuse_unlike({name: fit.record for name, fit in fits.items()})
    return fits


def load(path: str | PathLike) -> xr.DataTree:
    """Read a fit or a path that ``to_netcdf`` or ``to_zarr`` saved, whole, and check that this version knows it."""
    if not isinstance(path, str | PathLike):
        raise TypeError(f"path must name a file, not {type(path).__name__}.")
    if not FilePath(path).exists():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    try:
        # Nanoseconds, the default, reach only from 1678 to 2262.
        times = xr.coders.CFDatetimeCoder(time_unit="us")
        tree = xr.load_datatree(path, engine="zarr" if FilePath(path).is_dir() else "h5netcdf", decode_times=times)
    except (OSError, ValueError) as error:
        raise ValueError(f"{str(path)!r} is cut short, or is not a saved fit: {error}") from None
    read(tree, path=None)
    return guarded(with_originals(tree))
