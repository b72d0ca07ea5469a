"""Upper discretisations of continuous parametric families."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.core.covers import Discretisation
from infocomp.inputs import as_law
from infocomp.numerics.logspace import log


def upper_discretisation(family: Callable[..., Any], prior: dict[str, Any], **edges: Any) -> Discretisation:
    """Cover a continuous parametric family by boxes, for the bounds at λ ≤ 1.

    Each box's envelope is the largest density over 9 values of each parameter, integrated numerically.

    Parameters
    ----------
    family
        A SciPy family such as ``stats.norm``, or any function of array parameters that returns a distribution.
    prior
        Each parameter's prior, as a SciPy distribution. They are independent.
    **edges
        Each parameter's box edges, which must span its prior.
    """
    if not callable(family) or not isinstance(prior, Mapping) or not all(hasattr(p, "cdf") for p in prior.values()):
        raise TypeError("family must make a distribution from parameters, and prior must map each to a distribution.")
    grids = {name: np.unique(checks.finite(values, name)) for name, values in edges.items()}
    if not grids or set(grids) != set(prior):
        raise ValueError("Give edges for exactly the parameters that prior names.")
    masses = [np.diff(prior[name].cdf(grid)) for name, grid in grids.items()]
    if any(mass.sum() < 1 - 1e-9 for mass in masses):
        raise ValueError("The edges must span the prior: a cover may leave out no member.")
    checks.count(int(np.prod([9.0 * mass.size for mass in masses])), "boxes × 9^parameters", most=1_000_000)
    largest = 1.0
    for box in product(*(np.linspace(grid[:-1], grid[1:], 9).T for grid in grids.values())):
        law = as_law(family(**{name: axis.ravel() for name, axis in zip(grids, np.meshgrid(*box), strict=True)}))
        if law.discrete:
            x = np.arange(law.ppf(1e-13).min(), law.ppf(1 - 1e-13).max() + 1)
            widths = np.ones(x.size)
        else:
            marks = np.unique(law.landmarks(True))
            borders = np.interp(
                np.linspace(0, 1, 4001), np.linspace(0, 1, np.isfinite(marks).sum()), marks[np.isfinite(marks)]
            )
            x, widths = (borders[1:] + borders[:-1]) / 2, np.diff(borders)
        densities = np.exp(law.log_density(x[:, None]))
        # Dividing by the members' own integrals cancels the error of the rule.
        largest = max(largest, widths @ densities.max(axis=1) / (widths @ densities).min())
    return Discretisation(np.sum(np.meshgrid(*map(log, masses), indexing="ij"), axis=0).ravel(), float(largest - 1))
