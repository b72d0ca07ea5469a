"""Independent symbols with unknown probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.special import gammaln, softmax, xlogy

from infocomp import checks
from infocomp.classes.exact import KEPT_SCORES, ExactProblem, SizedModel
from infocomp.classes.multinomial import Coder, Counts
from infocomp.classes.symbols import UNPAID_ALPHABET, Alphabet, encode
from infocomp.core import two_stage
from infocomp.core.arrays import Detail, Draws, LeftOut
from infocomp.core.covers import Discretisation
from infocomp.core.model import POINTWISE_LIMIT, Posterior, Problem
from infocomp.core.origin import Data, DataRecord, Origin
from infocomp.core.run import Run
from infocomp.laws.base import Law
from infocomp.laws.families import Atoms, Table
from infocomp.numerics.logspace import log, logsumexp, times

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

    @staticmethod
    def mixed(laws: Sequence["SymbolTable"], log_weights: np.ndarray) -> "SymbolTable":
        """Their weighted average, on all their symbols."""
        alphabet = Alphabet(list(dict.fromkeys(symbol for law in laws for symbol in law.alphabet.symbols)))
        masses = [np.exp(law.log_density(law.alphabet.index(alphabet.symbols))) for law in laws]
        return SymbolTable(log(softmax(log_weights) @ masses), alphabet)


@dataclass(frozen=True)
class Frequencies(Detail):
    """Each symbol's posterior mean probability, and its count."""

    symbol: Annotated[np.ndarray, "symbol"]
    p: Annotated[np.ndarray, "symbol"]
    count: Annotated[np.ndarray, "symbol"]


@dataclass(eq=False, kw_only=True)
class SimplexPosterior(Posterior["Simplex", "SimplexProblem"]):
    mean: Frequencies
    exact_predictive = True

    def _law(self, masses: np.ndarray) -> Law:
        """Over the symbols themselves if they are numbers, and otherwise over their codes."""
        labels = self.mean.symbol
        if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < 10 * labels.size + 1000:
            spread = np.zeros((*masses.shape[:-1], labels.max() + 1))
            spread[..., labels] = masses
            return Table(log(spread))
        if labels.dtype.kind in "iuf":
            return Atoms(np.sort(labels), Table(log(masses[..., np.argsort(labels)])))
        return SymbolTable(log(masses), Alphabet(labels.tolist()))

    def members(self) -> Law:
        return self._law(self.draws["p"])

    def predictive(self) -> Law:
        return self._law(self.mean.p)

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        return Table(log(self.mean.p)).log_density(encode(data, Alphabet(self.mean.symbol.tolist()), extend=True).codes)

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        return log(self.draws["p"])[:, self.problem.x[rows]]

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        return log(self.mean.p)[self.problem.x[rows]]

    def plug_in(self, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return logsumexp(self.pointwise(rows) + log_weights, axis=0)

    def log_prior(self) -> np.ndarray:
        coder, p = self.model.coder, self.draws["p"][:, self.mean.p > 0]
        return xlogy(coder.concentration - 1 if coder.parameters == "dirichlet" else 0.0, p).sum(axis=1)

    def kept_scores(self) -> LeftOut | None:
        cheap = self.model.coder.parameters == "dirichlet" and self.problem.record.n <= KEPT_SCORES
        return self.problem.leave_one_out(self.complexity.lam, self.estimator) if cheap else None


class Simplex(SizedModel):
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

    posterior_type = SimplexPosterior

    def __init__(
        self, alphabet: Any = None, m: int | None = None, *, parameters: str = "quantised", concentration: float = 1.0
    ) -> None:
        self.alphabet = Alphabet.stated(alphabet)
        self.coder = Coder(parameters, m, concentration)
        self.arguments = {"alphabet": self.alphabet and self.alphabet.labels, **self.coder.arguments}

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        coded = encode(data, self.alphabet, nan_policy)
        size = coded.codes.size if isinstance(coded.kept, slice) else coded.kept.size
        weights = None if data_weights is None else checks.weights(data_weights, (size,))[coded.kept]
        return SimplexProblem(self, coded.codes, coded.alphabet, weights)

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        if data is not None:
            return super().recall(origin, data)
        return SimplexProblem(self, origin.x(), Alphabet(origin.data.constant["alphabet"].tolist()), origin.weights())

    def covers(self, n: int) -> list[Discretisation]:
        return self.coder.covers(n, len(self.alphabet), 1.0, np.zeros(1)) if self.alphabet else []


class SimplexProblem(ExactProblem):
    model: Simplex

    def __init__(self, model: Simplex, codes: np.ndarray, alphabet: Alphabet, weights: np.ndarray | None) -> None:
        self.model, self.x, self.alphabet, self.weights = model, codes, alphabet, weights
        self.counts = np.bincount(codes, weights, len(alphabet)).astype(float)
        unpaid = "" if model.alphabet else UNPAID_ALPHABET
        self.record = DataRecord.of(self.responses, weights, "mass", prior_uses_data=unpaid)
        self.sample_size = model.sample_size or max(self.record.size, 1)
        # An alphabet that is taken from the data leaves out the symbols that have no weight.
        self.live = np.flatnonzero(self.counts + bool(model.alphabet or not self.counts.any()))

    @property
    def responses(self) -> np.ndarray:
        return self.alphabet.numbers[self.x]

    def data(self) -> Data:
        return Data.of(self.x, self.weights, constant={"alphabet": self.alphabet.labels}, dims={"alphabet": ["code"]})

    def weighted(self, weights: np.ndarray) -> Problem:
        """With the same prior."""
        other = SimplexProblem(self.model, self.x, self.alphabet, weights)
        other.sample_size, other.live = self.sample_size, self.live
        return other

    def _by_symbol(self, values: np.ndarray, absent: float) -> np.ndarray:
        """From the `live` symbols along the last axis to all."""
        out = np.full((*values.shape[:-1], self.counts.size), absent)
        out[..., self.live] = values
        return out

    def solved(self, lam: float, estimator: str, run: Run) -> Posterior:
        coder, labels = self.model.coder, self.alphabet.labels
        rows = coder.fit(Counts.dense(self.counts[None, self.live]), lam, estimator, self.sample_size)
        run = coder.run(estimator, run)
        complexity = two_stage.RULES[estimator](lam, np.zeros(1), rows.mean_log_lik, rows.kl)[1]
        checks.count(run.size * self.counts.size, "draws × symbols", most=5 * POINTWISE_LIMIT)
        log_p = self._by_symbol(rows.draw(np.zeros(run.size, dtype=int), run.rng), -np.inf)
        draws = Draws({"p": np.exp(log_p)}, run.chains, {"p": ["symbol"]}, {"symbol": labels})
        mean = Frequencies(labels, self._by_symbol(rows.mean()[0], 0.0), self.counts)
        return coder.marked(SimplexPosterior(self, complexity, draws, times(self.counts, log_p).sum(axis=1), mean=mean))

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut | None:
        """Observations of one symbol and weight share a score, so a lattice needs only a few refits."""
        coder = self.model.coder
        if coder.parameters == "dirichlet":
            prior, out = coder.concentration, self.observations.each / lam
            own = prior + self.counts[self.live] / lam
            mine, total = prior + self.counts[self.x] / lam, own.sum()
            log_z = gammaln(own).sum() - own.size * gammaln(prior) + gammaln(own.size * prior)
            log_z += gammaln(mine - out) - gammaln(mine) - gammaln(total - out)
            return LeftOut(np.log((mine - out) / (total - out)), np.log(mine / total), log_z)
        (symbols, weights), kind = np.unique([self.x, self.observations.each], axis=1, return_inverse=True)
        if np.count_nonzero(weights) * self.live.size > MAX_REFITTED:
            return None
        table = np.tile(self.counts, (symbols.size + 1, 1))
        table[np.arange(symbols.size), symbols.astype(int)] -= weights
        rows = coder.fit(Counts.dense((table * (table > 1e-9))[:, self.live]), lam, estimator, self.sample_size)
        means, kind = log(self._by_symbol(rows.mean(), 0.0)), kind.ravel()
        return LeftOut(means[kind, self.x], means[-1, self.x], (rows.mean_log_lik / lam - rows.kl)[kind])
