"""The public density classes, and their irregular partitions of the line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from infocomp import checks
from infocomp.classes import chunked, priors
from infocomp.classes.densities import search
from infocomp.classes.densities.base import DensityModel, LineProblem, line_problem
from infocomp.classes.densities.dyadic import DyadicProblem
from infocomp.classes.densities.equal import EqualProblem, bin_counts
from infocomp.classes.densities.irregular import PiecePrior
from infocomp.classes.densities.line import IrregularProblem
from infocomp.classes.densities.posterior import ColumnTable, DensityPosterior, Partition
from infocomp.classes.densities.streamed import streamed
from infocomp.classes.multinomial import Coder
from infocomp.core.covers import Discretisation
from infocomp.core.model import Problem
from infocomp.core.run import Run
from infocomp.core.weights import as_sample_sizes
from infocomp.format.read import is_fit, read
from infocomp.laws.columns import Column, read_columns, restored
from infocomp.numerics.shapes import MAX_DEGREE

_SD = np.array([2.0, 3.0, 1.5, 1.0, 0.7])
_DEGREE_WEIGHTS = np.array([1.0, 0.5, 1.0, 0.5, 0.3, 0.2])
MAX_BINS, MAX_AXES = 100_000, 5


def _given(model: DensityModel, kind: type[LineProblem], data: Any, data_weights: Any, nan_policy: str) -> Problem:
    """A problem of this `kind` for one column, and dyadic boxes for several."""
    if chunked.is_chunked(data):
        return streamed(model, kind, data, data_weights, nan_policy)
    values, x, weights, columns = read_columns(data, data_weights, nan_policy)
    if x.ndim == 2:
        checks.count(x.shape[1], "The number of columns", most=MAX_AXES)
        return DyadicProblem.given(model, values, x, weights, columns)
    return line_problem(model, kind, values, x, weights, columns[0])


class Histograms(DensityModel):
    """Histograms whose bins are chosen by the code, or averaged over.

    Data with 2 to 5 columns get recursive dyadic partitions. `bin_edges` gives an MDL fit's edges.

    Parameters
    ----------
    bins
        ``"irregular"`` places each edge freely. ``"equal"`` chooses the number of equal bins, from 1 to about
        5·∛n; a number or a list gives the counts to choose from.
    support
        (low, high), either of which may be None; or a pair per column. Without it, tails give every new point a
        positive density.
    resolution
        The step to which the data were rounded. By default it, or their number of significant digits, is found from
        their ties; 0 takes them as exact.
    location, scale
        Where cuts are cheap, if the support is unbounded. By default the median and the spread of the quartiles,
        and the fit then says that its prior used the data.
    cells
        A power of two. Irregular edges then lie on that many equal cells of the support, and all partitions of
        them are searched. The fit is then not restricted, so its ln Z is exact and the risk bounds hold for it.
    concentration
        Of the Dirichlet prior on the bins' masses.
    parameters, m
        For equal bins, how the masses are coded; see `Simplex`.
    code
        For equal bins, the universal code of their number; see `integer_code_length`. A single count is free.
    """

    def __init__(
        self,
        bins: str | int | Sequence[int] = "irregular",
        *,
        support: Any = None,
        resolution: float | None = None,
        location: Any = None,
        scale: Any = None,
        cells: int | None = None,
        concentration: float = 1.0,
        parameters: str = "dirichlet",
        m: int | None = None,
        code: str = "harmonic",
    ) -> None:
        super().__init__(support, resolution, location, scale, cells)
        self.bins: Any = (
            checks.choice(bins, "bins", ["irregular", "equal"])
            if isinstance(bins, str)
            else np.unique([checks.count(k, "bins", most=MAX_BINS) for k in checks.several(bins, "bins")])
        )
        self.irregular = isinstance(bins, str) and bins == "irregular"
        self.coder = Coder(parameters, m, concentration)
        self.code = checks.choice(code, "code", priors.INTEGER_CODES)
        self.prior = replace(search.HISTOGRAM, concentration=self.coder.concentration)
        if self.irregular and parameters != "dirichlet":
            raise ValueError(
                'Irregular bins code their masses by a Dirichlet mixture. For other codes pass bins="equal".'
            )
        self.arguments |= {"bins": self.bins, "code": self.code, **self.coder.arguments}

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        return _given(self, IrregularProblem if self.irregular else EqualProblem, data, data_weights, nan_policy)

    def covers(self, n: int) -> list[Discretisation]:
        if self.irregular or not np.isfinite(self.support).all():
            return []
        bins, log_prior = bin_counts(self, n)
        return self.coder.covers(n, bins, 1.0, log_prior)


class PiecewisePolynomials(DensityModel):
    """Densities whose logarithm is a polynomial on each piece, with cuts and degrees chosen by the code.

    The polynomials are in x, or in one of three transforms of it that straighten heavy tails and power-law edges;
    the code pays for that choice too. Each piece's coefficients are integrated by Laplace's method, so the fit's
    numbers are labelled approximations. Heaps on round numbers, and values that recur, become stems over the smooth
    density. Data with 2 to 5 columns get a density for each column, and dyadic boxes for their dependence, each with a
    product of polynomials of degree up to 2.

    Parameters
    ----------
    max_degree
        From 1 to 5.
    support, resolution, location, scale, cells
        As for `Histograms`.
    """

    def __init__(
        self,
        max_degree: int = 4,
        *,
        support: Any = None,
        resolution: float | None = None,
        location: Any = None,
        scale: Any = None,
        cells: int | None = None,
    ) -> None:
        super().__init__(support, resolution, location, scale, cells)
        degree = checks.count(max_degree, "max_degree", most=MAX_DEGREE)
        self.prior = PiecePrior(1.0, sd=_SD[:degree], log_degree=log_softmax(np.log(_DEGREE_WEIGHTS[: degree + 1])))
        self.arguments["max_degree"] = degree

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        return _given(self, IrregularProblem, data, data_weights, nan_policy)


def bin_edges(
    data: Any,
    *,
    bins: str | int | Sequence[int] = "irregular",
    weights: Any = None,
    lam: float = 1.0,
    nan_policy: str = "raise",
    support: Any = None,
    resolution: float | None = None,
    location: Any = None,
    scale: Any = None,
    cells: int | None = None,
    concentration: float = 1.0,
    parameters: str = "dirichlet",
    m: int | None = None,
    code: str = "harmonic",
) -> np.ndarray:
    """The edges of the MDL histogram, ready for ``np.histogram`` and ``plt.hist``.

    `data` is numbers, or an MDL fit of `Histograms` or `PiecewisePolynomials` in one dimension. The options are for
    numbers, and are those of `mdl` and `Histograms`. Dates and durations get edges of their type.

    `weights` that are whole numbers count repeated values. The scale of any others does not matter: they are taken as
    their effective sample size, (Σw)²/Σw².
    """
    if is_fit(data):
        stored = read(data).chosen()
        partition, columns = stored.detail(DensityPosterior, Partition), stored.detail(DensityPosterior, ColumnTable)
        column = restored(columns.described)[0] if columns else Column()
    else:
        line = {"support": support, "resolution": resolution, "location": location, "scale": scale, "cells": cells}
        model = Histograms(bins, **line, concentration=concentration, parameters=parameters, m=m, code=code)
        checks.same_order(data=data, weights=weights)
        if weights is not None:
            weights = as_sample_sizes(checks.weights(weights, np.shape(weights), "weights"))
        problem: Any = model.given(data, weights, nan_policy)
        if not isinstance(problem, LineProblem):
            raise ValueError("bin_edges takes one column of numbers.")
        column = problem.columns[0]
        partition = problem.solved(checks.lam(lam), "mdl", Run().single()).partition  # type: ignore[attr-defined]
    if partition is None:
        raise checks.Unsupported("Only an MDL fit of a density in one dimension has a single set of edges.")
    return column.values(partition.edges)
