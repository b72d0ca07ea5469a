"""Three ways to code a probability vector: on a lattice, by a Dirichlet mixture, or by its maximum likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.covers import Discretisation
from infocomp.core.model import Posterior
from infocomp.core.quantities import APPROXIMATION
from infocomp.core.run import Run
from infocomp.numerics import lattice
from infocomp.numerics.indices import blocks, ranges
from infocomp.numerics.logspace import log, log_dirichlet, log_gamma, times

MAX_LATTICE_ROWS = 20_000
METHODS = {
    "quantised": "quantised parameters",
    "dirichlet": "Dirichlet mixture",
    "ml": "penalised maximum likelihood, with no guarantee",
}


@dataclass(frozen=True)
class Counts:
    """Sparse rows of counts over k symbols: row r owns the entries from bounds[r] to bounds[r + 1]."""

    k: int
    bounds: np.ndarray
    symbol: np.ndarray
    count: np.ndarray

    @classmethod
    def dense(cls, table: np.ndarray) -> "Counts":
        row, symbol = np.nonzero(table)
        return cls(
            table.shape[1], np.searchsorted(row, np.arange(len(table) + 1)), symbol, table[row, symbol].astype(float)
        )

    @property
    def rows(self) -> int:
        return self.bounds.size - 1

    @cached_property
    def row(self) -> np.ndarray:
        return np.repeat(np.arange(self.rows), np.diff(self.bounds))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add one value per entry along each row."""
        return np.bincount(self.row, values, self.rows)

    def take(self, rows: np.ndarray) -> "Counts":
        """Some of the rows; −1 stands for an empty one."""
        lengths = np.where(rows < 0, 0, self.bounds[rows + 1] - self.bounds[rows])
        entries, _ = ranges(self.bounds[rows], lengths)
        return Counts(self.k, np.r_[0, np.cumsum(lengths)], self.symbol[entries], self.count[entries])

    def table(self) -> np.ndarray:
        out = np.zeros((self.rows, self.k))
        out[self.row, self.symbol] = self.count
        return out


class Rows:
    """Each row's estimate. Its mean gives an entry's symbol `seen`, and any other symbol `unseen`."""

    counts: Counts
    mean_log_lik: np.ndarray
    kl: np.ndarray
    seen: np.ndarray
    unseen: np.ndarray
    # The KL of a row with no data.
    empty_kl = 0.0

    def mean(self) -> np.ndarray:
        """Rows × symbols."""
        out = np.repeat(self.unseen[:, None], self.counts.k, axis=1)
        out[self.counts.row, self.counts.symbol] = self.seen
        return out

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Log probabilities drawn for each of `rows`; −1 stands for an empty one."""
        return log(np.r_[self.mean(), np.full((1, self.counts.k), 1 / self.counts.k)])[rows]

    def draw_log_lik(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The log-likelihood of each of `rows` under a draw."""
        return self.mean_log_lik[rows]


class DirichletRows(Rows):
    def __init__(self, counts: Counts, beta: float, concentration: float) -> None:
        self.counts, self.beta, self.concentration = counts, beta, concentration
        n, own = counts.sum(counts.count), concentration + beta * counts.count
        total = counts.k * concentration + beta * n
        self.mean_log_lik = counts.sum(counts.count * digamma(own)) - n * digamma(total)
        log_z = counts.sum(gammaln(own) - gammaln(concentration)) + gammaln(counts.k * concentration) - gammaln(total)
        self.kl = beta * self.mean_log_lik - log_z
        self.seen = own / total[counts.row]
        self.unseen = concentration / total

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return log_dirichlet(self.concentration + self.beta * self.counts.take(rows).table(), rng)

    def draw_log_lik(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Symbols that a row has not seen are drawn as one lump, so the cost follows the entries and not k."""
        out = np.empty(rows.size)
        for part in blocks(rows.size, 8):
            counts = self.counts.take(rows[part])
            logs = log_gamma(self.concentration + self.beta * counts.count, rng)
            totals = counts.sum(np.exp(logs)) + rng.gamma(self.concentration * (counts.k - np.diff(counts.bounds)))
            out[part] = counts.sum(counts.count * (logs - np.log(totals + 1e-300)[counts.row]))
        return out


class PointRows(Rows):
    """One vector per row, at the cost of naming a point of the lattice; `on_lattice` says whether it is one."""

    def __init__(self, counts: Counts, m: int, on_lattice: bool) -> None:
        self.counts, n = counts, counts.sum(counts.count)
        self.seen = counts.count / n[counts.row]
        for start, stop in zip(counts.bounds[:-1], counts.bounds[1:], strict=True) if on_lattice else ():
            if stop > start:
                point = lattice.best_point(counts.count[start:stop], m)
                self.seen[start:stop] = 0.0 if point is None else point / m
        self.unseen = np.where(n > 0, 0.0, 1 / counts.k)
        self.empty_kl = lattice.log_size(counts.k, m)
        self.mean_log_lik = counts.sum(xlogy(counts.count, self.seen))
        self.kl = np.full(counts.rows, self.empty_kl)


class LatticeRows(Rows):
    def __init__(self, counts: Counts, beta: float, m: int) -> None:
        if (
            counts.k * m > lattice.MAX_TABLE
            or counts.rows > MAX_LATTICE_ROWS
            or counts.symbol.size * m > 4 * lattice.MAX_TABLE
        ):
            raise ValueError(
                f"A quantised sum over {counts.rows:,} row(s) of {counts.k:,} symbols with m = {m:,} is "
                "above the limit "
                f"({lattice.MAX_TABLE:,} for symbols × m, {MAX_LATTICE_ROWS:,} rows). Lower m, or use "
                'parameters="dirichlet".'
            )
        self.counts, self.m, table = counts, m, counts.table()
        self._posteriors = [
            lattice.LatticePosterior(beta * row, m) if (row > 0).sum() <= m else None
            for row in [*table, np.zeros(counts.k)]
        ]
        means = np.zeros_like(table)
        self.mean_log_lik = np.full(counts.rows, -np.inf)
        self.kl = np.zeros(counts.rows)
        for r, posterior in enumerate(self._posteriors[:-1]):
            if posterior is not None:
                means[r], mean_logs = posterior.moments()
                self.mean_log_lik[r] = table[r] @ mean_logs
                self.kl[r] = beta * self.mean_log_lik[r] - posterior.log_mean
        self.seen = means[counts.row, counts.symbol]
        self.unseen = np.where(table > 0, 0.0, means).max(axis=1)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        out = np.empty((rows.size, self.counts.k))
        for r in np.unique(rows):
            out[rows == r] = self._posteriors[r].sample(int((rows == r).sum()), rng) / self.m  # type: ignore[union-attr]
        return log(out)

    def draw_log_lik(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return times(self.counts.take(rows).table(), self.draw(rows, rng)).sum(axis=1)


class Coder:
    """A user's choice of how probability vectors are coded."""

    def __init__(self, parameters: str, m: int | None, concentration: float) -> None:
        self.parameters = checks.choice(parameters, "parameters", list(METHODS))
        self.m = None if m is None else checks.count(m, "m", most=10**15)
        self.concentration = checks.positive(concentration, "concentration")
        self.arguments = dict(vars(self))

    def fit(self, counts: Counts, lam: float, estimator: str, n: int) -> Rows:
        """`n` is the sample size, which is also m unless that was given."""
        if self.parameters == "dirichlet":
            return DirichletRows(counts, 1 / lam, self.concentration)
        if estimator == "mdl":
            return PointRows(counts, self.m or max(n, 1), self.parameters == "quantised")
        if self.parameters == "ml":
            raise Unsupported(
                'Penalised maximum likelihood has no prior to temper. Use ic.mdl, or parameters="quantised".'
            )
        return LatticeRows(counts, 1 / lam, self.m or max(n, 1))

    def run(self, estimator: str, run: Run) -> Run:
        """A single member gives a single draw."""
        return run.single() if estimator == "mdl" and self.parameters != "dirichlet" else run

    def marked[P: Posterior](self, posterior: P) -> P:
        """Name the method, and say when it is no code."""
        posterior.method = METHODS[self.parameters]
        if self.parameters == "ml":
            posterior.complexity = posterior.complexity.labelled(APPROXIMATION)
            posterior.guarantee = "none: the estimate is not on the grid that its penalty pays for"
        return posterior

    def covers(self, n: int, symbols: Any, rows: Any, log_prior: np.ndarray) -> list[Discretisation]:
        """Of alternatives with these priors, each of which has some `rows` of probabilities of some `symbols`."""
        symbols = np.broadcast_to(symbols, log_prior.shape)

        def cells(denominators: Any) -> np.ndarray:
            return rows * np.array([lattice.log_size(k, m) for k, m in np.broadcast(symbols, denominators)])

        if self.parameters != "dirichlet":
            return [Discretisation(log_prior, 0.0, cells(self.m or n))]
        # Rounding a vector up to multiples of 1/m gives an envelope of mass at most 1 + k/m. The rounded sum
        # takes one of k values, the largest below m + k.
        return [
            Discretisation(log_prior, e, cells(np.ceil(symbols / e) + symbols) + rows * np.log(symbols))
            for e in np.geomspace(0.01 / n, 1, 30)
        ]
