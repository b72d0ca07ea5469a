"""A fit's numbers as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks
from infocomp.core.arrays import GaussianFit
from infocomp.core.doubts import explain
from infocomp.core.model import Posterior
from infocomp.core.quantities import MONTE_CARLO, QUANTITIES
from infocomp.format.read import Fit, is_fit, read
from infocomp.numerics.montecarlo import mcse


def unit(units: str) -> float:
    """What a number of nats is multiplied by."""
    return 1.0 if checks.choice(units, "units", ["nats", "bits"]) == "nats" else 1 / np.log(2)


def table(fit: Fit, units: str) -> pd.DataFrame:
    """One row for a fit, or one per λ of a path."""
    columns: dict[str, Any] = {"estimator": fit.estimator, "lam": [row.lam for row in fit.rows]}
    pairs = {
        name: np.array([(getattr(r, name).value, getattr(r, name).mcse) for r in fit.rows]).T for name in QUANTITIES
    }
    for name, (value, error) in (pairs | ({"wbic": fit.wbic} if fit.is_path else {})).items():
        columns |= {name: value * unit(units), f"{name}_mcse": error * unit(units)}
    columns |= {"kind": fit.complexity.objective.kind, "reliable": [not row.doubts for row in fit.rows]}
    return pd.DataFrame(columns | {"reason": [explain(row.doubts) for row in fit.rows]})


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
    if isinstance(fit, Mapping) and not is_fit(fit):
        if not fit:
            raise ValueError("There are no fits to summarise.")
        return pd.concat([table(read(one), units) for one in fit.values()]).set_axis(list(fit))
    stored, factor = read(fit, path=None), unit(units)
    if stored.is_path:
        return table(stored, units).drop(columns="estimator").set_index("lam")
    complexity = stored.complexity
    cells = {name: getattr(complexity, name) for name in QUANTITIES}
    rows = {name: (cell.value * factor, cell.mcse * factor, cell.kind) for name, cell in cells.items()}
    if gaussian := stored.detail(Posterior, GaussianFit):
        rows["gap"] = (gaussian.gap * factor, gaussian.gap_mcse * factor, MONTE_CARLO)
    for name, (values, error) in stored.divergences().items():
        rows[name] = (*mean_divergence(values.ravel(), len(values), error), MONTE_CARLO)
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=["value", "mcse", "kind"])
    frame.columns.name = f"{stored.estimator}, λ = {complexity.lam:g}"
    frame["reliable"] = not complexity.doubts
    return frame.assign(reason=explain(complexity.doubts)) if complexity.doubts else frame


def mean_divergence(values: np.ndarray, chains: int, error: float) -> tuple[float, float]:
    """The mean over draws of a divergence, and its error from the draws and from the integration."""
    if not np.isfinite(values).all():
        return float(values.mean()), np.nan
    return float(values.mean()), float(np.hypot(mcse(values, chains) if values.size > 1 else 0.0, error))
