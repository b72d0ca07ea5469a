"""Independent symbols with unknown probabilities."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import xlogy

from infocomp import checks, result
from infocomp.classes import two_stage
from infocomp.classes.multinomial import Coder, Counts
from infocomp.classes.symbols import UNPAID_ALPHABET, Alphabet, encode
from infocomp.laws.base import Law
from infocomp.laws.families import Atoms, Table
from infocomp.numerics.logspace import log, times
from infocomp.protocol import ExactProblem, Model, Problem, Run, record
from infocomp.result import Estimate, Groups

# The most refits × symbols for an exact leave-one-out score on a lattice.
MAX_REFITTED = 1000


class SymbolTable(Table):
    """Masses on symbols that are not numbers. Inside, and in a probability vector, they go by the alphabet's order."""

    def __init__(self, log_masses: np.ndarray, alphabet: Alphabet) -> None:
        super().__init__(log_masses)
        self.alphabet = alphabet

    def _named(self, discrete: bool, log: bool) -> Any:
        method = super()._named(discrete, log)
        return lambda x: method(self.alphabet.index(np.ravel(x).tolist()).reshape(np.shape(x)))

    def rvs(self, size: Any = None, random_state: Any = None) -> np.ndarray:
        return self.alphabet.labels[super().rvs(size, random_state)]


class Simplex(Model):
    """All probability vectors on an alphabet, quantised to multiples of 1/m.

    Parameters
    ----------
    alphabet
        The symbols, or a number k for 0 … k − 1. By default the symbols seen, and the fit then says that its prior
        used the data.
    m
        The denominator; by default the sample size.
    parameters
        ``"quantised"`` is the true two-part code: a uniform prior on the lattice, with its exact minimum and sum.
        ``"dirichlet"`` codes the probabilities by a Dirichlet mixture. ``"ml"`` is penalised maximum likelihood: it
        pays for a lattice point but returns the unquantised frequencies, so no guarantee covers it.
    concentration
        Of the Dirichlet prior.
    """

    reads = ("mean",)

    def __init__(
        self, alphabet: Any = None, m: int | None = None, *, parameters: str = "quantised", concentration: float = 1.0
    ) -> None:
        self.alphabet = Alphabet.stated(alphabet)
        self.coder = Coder(parameters, m, concentration)

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> "SimplexProblem":
        coded = encode(data, self.alphabet, nan_policy)
        size = coded.codes.size if isinstance(coded.kept, slice) else coded.kept.size
        return SimplexProblem(
            self,
            coded.codes,
            coded.alphabet,
            None if data_weights is None else checks.weights(data_weights, (size,))[coded.kept],
        )

    def recall(self, fit: xr.DataTree) -> Problem:
        x, weights = self.stored_data(fit)
        return SimplexProblem(self, x, Alphabet(fit["constant_data"]["alphabet"].values.tolist()), weights)

    def _law(self, masses: np.ndarray, fit: Groups) -> Law:
        """Over the symbols themselves if they are numbers, and otherwise over their codes."""
        labels = fit["mean"]["symbol"].values
        if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < 10 * labels.size + 1000:
            spread = np.zeros((*masses.shape[:-1], labels.max() + 1))
            spread[..., labels] = masses
            return Table(log(spread))
        if labels.dtype.kind in "iuf":
            return Atoms(np.sort(labels), Table(log(masses[..., np.argsort(labels)])))
        return SymbolTable(log(masses), Alphabet(labels.tolist()))

    def members(self, fit: Groups) -> Law:
        return self._law(result.stacked(fit, "posterior", "p"), fit)

    def predictive(self, fit: Groups, **which: Any) -> Law:
        return self._law(fit["mean"]["p"].values, fit)

    def held_out(self, fit: Groups, data: Any) -> np.ndarray:
        coded = encode(data, Alphabet(fit["mean"]["symbol"].values.tolist()), extend=True)
        return Table(log(fit["mean"]["p"].values)).log_density(coded.codes)


class SimplexProblem(ExactProblem):
    model: Simplex
    exact_predictive = linear = True

    def __init__(self, model: Simplex, codes: np.ndarray, alphabet: Alphabet, weights: np.ndarray | None) -> None:
        self.model, self.x, self.alphabet, self.weights = model, codes, alphabet, weights
        self.counts = np.bincount(codes, weights, len(alphabet)).astype(float)
        self.record = record(
            alphabet.numbers[codes], weights, "mass", prior_uses_data="" if model.alphabet else UNPAID_ALPHABET
        )

    def data_groups(self) -> dict[str, xr.Dataset]:
        groups = super().data_groups()
        alphabet = xr.Dataset({"alphabet": ("code", self.alphabet.labels)})
        return groups and groups | {"constant_data": alphabet}

    def weighted(self, weights: np.ndarray) -> "SimplexProblem":
        return SimplexProblem(self.model, self.x, self.alphabet, weights)

    def solved(self, lam: float, estimator: str, run: Run) -> Estimate:
        coder = self.model.coder
        rows = coder.fit(Counts.dense(self.counts[None]), lam, estimator, self.sample_size)
        run = coder.run(estimator, run)
        complexity = two_stage.RULES[estimator](lam, np.zeros(1), rows.mean_log_lik, rows.kl)[1]
        checks.count(run.size * self.counts.size, "draws × symbols", most=5 * result.POINTWISE_LIMIT)
        log_p = rows.draw(np.zeros(run.size, dtype=int), run.rng)
        coords = {"symbol": self.alphabet.labels}
        log_lik = times(self.counts, log_p).sum(axis=1)
        groups = {
            "posterior": result.draws_group({"p": np.exp(log_p)}, run.chains, {"p": ["symbol"]}, coords),
            "information": result.information(log_lik, (log_lik + complexity.objective.value) / lam, run.chains),
            "mean": xr.Dataset({"p": ("symbol", rows.mean()[0]), "count": ("symbol", self.counts)}, coords),
        }
        return coder.estimate(complexity, groups)

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        return log(result.stacked(fit, "posterior", "p"))[:, self.x[rows]]

    def predictive_terms(self, fit: Groups, rows: np.ndarray) -> np.ndarray:
        return log(fit["mean"]["p"].values)[self.x[rows]]

    def leave_one_out(self, lam: float, estimator: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Observations of one symbol and weight share a score, so a lattice needs only a few refits."""
        coder = self.model.coder
        if coder.parameters == "dirichlet":
            own, out = coder.concentration + self.counts / lam, self.point_weights / lam
            return np.log((own[self.x] - out) / (own.sum() - out)), np.log(own[self.x] / own.sum())
        (symbols, weights), kind = np.unique([self.x, self.point_weights], axis=1, return_inverse=True)
        if symbols.size * self.counts.size > MAX_REFITTED:
            return None
        table = np.tile(self.counts, (symbols.size + 1, 1))
        table[np.arange(symbols.size), symbols.astype(int)] -= weights
        means = log(coder.fit(Counts.dense(table * (table > 1e-9)), lam, estimator, self.sample_size).mean())
        return means[kind.ravel(), self.x], means[-1, self.x]

    def stored_scores(self, lam: float, estimator: str) -> dict[str, xr.Dataset]:
        return super().stored_scores(lam, estimator) if self.model.coder.parameters == "dirichlet" else {}

    def log_prior(self, fit: Groups) -> np.ndarray:
        coder = self.model.coder
        return xlogy(
            coder.concentration - 1 if coder.parameters == "dirichlet" else 0.0, result.stacked(fit, "posterior", "p")
        ).sum(axis=1)
