"""A fit's numbers as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks, result
from infocomp.quantities import MONTE_CARLO, QUANTITIES


def unit(units: str) -> float:
    """What a number of nats is multiplied by."""
    return 1.0 if checks.choice(units, "units", ["nats", "bits"]) == "nats" else 1 / np.log(2)


def table(fit: xr.DataTree, units: str) -> pd.DataFrame:
    """One row for a fit, or one per λ of a path."""
    group = result.check(fit, path=None)["complexity"]
    names = [name + end for name in (*QUANTITIES, "wbic") if name in group for end in ("", "_mcse")]
    columns = {"estimator": fit.attrs["estimator"], "lam": np.atleast_1d(group["lam"].values)}
    columns |= {name: group[name].values * unit(units) for name in names}
    columns |= {"kind": group["objective"].attrs["kind"], "reliable": group["reliable"].values}
    return pd.DataFrame(columns | {"reason": np.atleast_1d(group["reason"].values).astype(str)})


def summary(fit: xr.DataTree | Mapping[Any, xr.DataTree], *, units: str = "nats") -> pd.DataFrame:
    """Loss, KL-complexity, objective and ln Z, with their Monte Carlo errors and the verdict.

    Parameters
    ----------
    fit
        A fit, which gives one row per quantity; or a path or a dict of fits, which give one row per λ or name.
    units
        ``"nats"`` or ``"bits"``.

    Returns
    -------
    pandas.DataFrame
        ``kind`` says whether a number is exact, a Monte Carlo estimate, an approximation or a bound.
    """
    if isinstance(fit, Mapping) and not isinstance(fit, xr.DataTree | xr.Dataset):
        if not fit:
            raise ValueError("There are no fits to summarise.")
        return pd.concat([table(result.check(one), units) for one in fit.values()]).set_axis(list(fit))
    group = result.check(fit, path=None)["complexity"]
    if "lam" in group.dims:
        return table(fit, units).drop(columns="estimator").set_index("lam")
    rows: dict[str, tuple[Any, ...]] = {
        name: (float(group[name]) * unit(units), float(group[f"{name}_mcse"]) * unit(units), group[name].attrs["kind"])
        for name in QUANTITIES
    }
    if "variational" in fit.children:
        rows["gap"] = (
            *(float(fit["variational"][name]) * unit(units) for name in ("gap", "gap_mcse")),
            MONTE_CARLO,
        )
    for name in ("rho_divergence", "rho_spread"):
        if "information" in fit.children and name in fit["information"]:
            rows[name] = (*mean_divergence(fit, name), MONTE_CARLO)
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=["value", "mcse", "kind"])
    frame.columns.name = f"{fit.attrs['estimator']}, λ = {result.lam_of(fit):g}"
    frame["reliable"] = bool(group["reliable"])
    return frame if group["reliable"] else frame.assign(reason=str(group["reason"].values))


def mean_divergence(fit: xr.DataTree, name: str) -> tuple[float, float]:
    """The mean over draws of a stored divergence, and its error from the draws and from the integration."""
    from infocomp.numerics.montecarlo import mcse

    values = result.stacked(fit, "information", name)
    if not np.isfinite(values).all():
        return float(values.mean()), np.nan
    noise = mcse(values, result.sample_shape(fit, "information")[0]) if values.size > 1 else 0.0
    return float(values.mean()), float(np.hypot(noise, fit["information"][name].attrs["error"]))
