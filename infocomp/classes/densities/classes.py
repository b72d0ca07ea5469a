"""The public density classes, and their irregular partitions of the line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks, result
from infocomp.classes import priors, two_stage
from infocomp.classes.densities import search
from infocomp.classes.densities.base import DensityModel, LineProblem
from infocomp.classes.densities.irregular import Partitions, PiecePrior
from infocomp.classes.multinomial import Coder
from infocomp.numerics.logspace import choose, normalised
from infocomp.numerics.shapes import MAX_DEGREE
from infocomp.numerics.threads import threaded
from infocomp.protocol import Run
from infocomp.quantities import APPROXIMATION, BOUND
from infocomp.result import Estimate

_SD = np.array([2.0, 3.0, 1.5, 1.0, 0.7])
_DEGREE_WEIGHTS = np.array([1.0, 0.5, 1.0, 0.5, 0.3, 0.2])
MAX_BINS = 100_000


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
        The step to which the data were rounded. By default it is found from their ties; 0 takes them as exact.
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

    def on_line(self, *arguments: Any) -> LineProblem:
        from infocomp.classes.densities.equal import EqualProblem

        return (IrregularProblem if self.irregular else EqualProblem)(self, *arguments)


class PiecewisePolynomials(DensityModel):
    """Densities whose logarithm is a polynomial on each piece, with cuts and degrees chosen by the code.

    The polynomials are in x, or in one of three transforms of it that straighten heavy tails and power-law edges;
    the code pays for that choice too. Each piece's coefficients are integrated by Laplace's method, so the fit's
    numbers are labelled approximations. Data with 2 to 5 columns get dyadic boxes, each with a product of
    polynomials of degree up to 2.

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
        self.prior = PiecePrior(1.0, sd=_SD[:degree], log_degree=normalised(np.log(_DEGREE_WEIGHTS[: degree + 1])))

    def on_line(self, *arguments: Any) -> LineProblem:
        return IrregularProblem(self, *arguments)


class IrregularProblem(LineProblem):
    """Only cuts near where the data want them are searched, against the prior over all cuts: a restricted fit."""

    def _search(self, beta: float, maximise: bool) -> tuple[list[Any], dict[int, Partitions]]:
        grid, prior = self.grid, self.model.prior
        if not prior.sd.size and not self.model.cells:
            return [self.line], {0: search.histogram(grid, self.line, prior, beta, maximise)}
        fixed = grid.support if np.isfinite(grid.support).all() else None
        options = search.coordinates(grid.data, self.line.centre, self.line.scale, fixed)
        # The coordinates that sit at the data's extremes would make a prior that was stated in full use the data.
        options = options if fixed or self.model.location is None or self.model.scale is None else options[:2]
        if self.model.cells:
            options = options if prior.sd.size else options[:1]
            return options, search.exhaustive(grid, self.model.cells, options, prior, beta, maximise)
        return options, search.polynomials(grid, options, prior, beta, maximise)

    def solved(self, lam: float, estimator: str, run: Run) -> Estimate:
        options, found = self._search(1 / lam, estimator == "mdl")
        fits = list(found.values())
        coordinates = [(option,) for option in [*options, self.grid.unit]]
        mean_log_lik = np.array(threaded(Partitions.mean_log_lik, fits))
        kl = mean_log_lik / lam - [fit.log_z for fit in fits]
        log_weights, complexity = two_stage.RULES[estimator](
            lam, np.full(len(fits), -np.log(len(options))), mean_log_lik, kl
        )
        which = choose(log_weights, run.size, run.rng)
        mean, drawn, counts, log_lik = [], [], np.zeros(run.size, dtype=int), np.zeros(run.size)
        for c, (fit, share) in enumerate(zip(fits, np.exp(log_weights), strict=True)):
            if share > 1e-6:
                mean += fit.mean(coordinates, share)
            if (owners := np.flatnonzero(which == c)).size:
                parts, counts[owners], log_lik[owners] = fit.draw(coordinates, owners, run.rng)
                drawn += parts
        if self.model.prior.sd.size:
            complexity = complexity.labelled(APPROXIMATION)
        elif estimator == "gibbs" and not self.model.cells:
            complexity = replace(complexity, log_z=replace(complexity.log_z, kind=BOUND))
        groups = self.packed(complexity, mean, drawn, {"pieces": counts}, log_lik, run)
        if estimator == "mdl":
            best = fits[int(log_weights.argmax())]
            groups["partition"] = xr.Dataset({"edges": ("edge:", best.cuts.x[best.best])})
        return Estimate(
            complexity,
            "max-product" if estimator == "mdl" else "sum-product",
            groups,
            {} if self.model.cells else {"restricted": 1},
        )


def bin_edges(data: Any, **options: Any) -> np.ndarray:
    """The edges of the MDL histogram, ready for ``np.histogram`` and ``plt.hist``.

    Parameters
    ----------
    data
        Numbers, or an MDL fit of `Histograms` or `PiecewisePolynomials` in one dimension.
    **options
        For numbers: ``lam``, ``nan_policy``, and the options of `Histograms`.
    """
    if isinstance(data, xr.DataTree):
        if "partition" not in result.check(data).children:
            raise checks.Unsupported("Only an MDL fit of a density in one dimension has a single set of edges.")
        return data["partition"]["edges"].values
    lam, nan_policy = checks.lam(options.pop("lam", 1.0)), options.pop("nan_policy", "raise")
    problem = Histograms(**options).given(data, None, nan_policy)
    if not isinstance(problem, LineProblem):
        raise ValueError("bin_edges takes one column of numbers.")
    return problem.solved(lam, "mdl", Run(draws=1, chains=1)).groups["partition"]["edges"].values
