"""Upper discretisations: covers of a class by cells whose envelopes integrate to at most 1 + ε."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.classes.countable import Countable
from infocomp.classes.densities.classes import Histograms
from infocomp.classes.densities.equal import bin_counts
from infocomp.classes.finite import FiniteModel
from infocomp.classes.sequences.chains import MarkovChains
from infocomp.classes.sequences.trees import ContextTrees
from infocomp.classes.simplex import Simplex
from infocomp.laws.families import as_law
from infocomp.numerics.lattice import log_size
from infocomp.numerics.logspace import log, logsumexp
from infocomp.protocol import Model


@dataclass(frozen=True)
class Discretisation:
    """Groups of cells: each group's log prior mass, and the log of how many cells share it."""

    log_mass: np.ndarray
    epsilon: float = 0.0
    log_cells: np.ndarray | float = 0.0

    def entropy(self, s: float, n: int) -> float:
        """H(s). Σ mass^s over a group's cells is largest when they are equal."""
        terms = np.where(
            np.isfinite(self.log_mass), s * np.nan_to_num(self.log_mass) + (1 - s) * self.log_cells, -np.inf
        )
        return float(logsumexp(terms) / n + np.log1p(self.epsilon))


def covers(model: Model, n: int) -> list[Discretisation]:
    """Covers of one of infocomp's classes, from coarse to fine; none if it has no known one."""
    if isinstance(model, FiniteModel):
        return [] if isinstance(model, Countable) else [Discretisation(model.log_prior)]
    if isinstance(model, Histograms) and not model.irregular and np.isfinite(model.support).all():
        symbols, log_prior = bin_counts(model, n)
        rows: np.ndarray = np.ones(symbols.size)
    elif isinstance(model, Simplex | MarkovChains | ContextTrees) and model.alphabet:
        # Every context tree is a chain of the full depth.
        orders = model.orders if isinstance(model, MarkovChains) else np.array([getattr(model, "depth", 0)])
        symbols = np.full(orders.size, len(model.alphabet))
        rows = float(len(model.alphabet)) ** orders
        log_prior = getattr(model, "log_prior", np.zeros(1))
    else:
        return []

    def cells(denominators: Any) -> np.ndarray:
        return rows * [log_size(k, m) for k, m in np.broadcast(symbols, denominators)]

    coder = getattr(model, "coder", None)
    if coder is not None and coder.parameters != "dirichlet":
        return [Discretisation(log_prior, 0.0, cells(coder.m or n))]
    # Rounding a vector up to multiples of 1/m gives an envelope of mass at most 1 + k/m. The rounded sum
    # takes one of k values, the largest below m + k.
    return [
        Discretisation(log_prior, e, cells(np.ceil(symbols / e) + symbols) + rows * np.log(symbols))
        for e in np.geomspace(0.01 / n, 1, 30)
    ]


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
