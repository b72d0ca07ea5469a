"""What the sequence classes share: reading sequences into grams, and the groups of a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.classes import chunked
from infocomp.classes.exact import KEPT_SCORES, ExactProblem, SizedModel
from infocomp.classes.multinomial import Counts, Rows
from infocomp.classes.sequences.predict import Contexts, SequenceModel
from infocomp.classes.sequences.trie import Grams, Trie
from infocomp.classes.symbols import UNPAID_ALPHABET, Alphabet, Coded, encode
from infocomp.core.arrays import Draws, LeftOut
from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Data, DataRecord, Origin, require_same
from infocomp.core.run import Run
from infocomp.core.solve import left_out
from infocomp.numerics import contexts
from infocomp.numerics.fingerprint import checksum, digest
from infocomp.numerics.indices import blocks, look_up
from infocomp.numerics.logspace import log, logsumexp

MAX_DEPTH = 255
# The most 64-bit words that the grams of one fit may take: 8 GB.
MAX_WORDS = 10**9
# Each draw's whole transition table is stored while all of them hold no more numbers than this.
TABLE_LIMIT = 2_000_000


@dataclass(eq=False, kw_only=True)
class SequencePosterior(Posterior["SequenceClass", "SequenceProblem"]):
    contexts: Contexts
    exact_predictive = True

    def uniform_start(self) -> np.ndarray:
        """How many first symbols each draw codes uniformly."""
        return self.draws["order"]

    def members(self) -> Any:
        from infocomp.laws.markov import MarkovSource

        if "transition" not in self.draws:
            raise Unsupported(
                f"The draws' transition tables have more than {TABLE_LIMIT:,} numbers and were not stored. "
                "Use fewer draws."
            )
        return MarkovSource.batch(self.draws["transition"], self.uniform_start(), self.contexts.length)

    def predictive(self) -> SequenceModel:
        return SequenceModel(self.contexts)

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        return self.predictive().log_probabilities(data, several=self.model.several)

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        x, (at, history) = self.problem.x, (values[rows] for values in self.problem.scored)
        return log(self.predictive().probabilities(x, at, history, x[at], self.problem.k))

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        source, x, k = self.members(), self.problem.x, self.problem.k
        at, history = (values[rows] for values in self.problem.scored)
        context = np.zeros(at.size, dtype=np.int64)
        for lag in range(1, source.depth + 1):
            context = context * k + x[np.maximum(at - lag, 0)]
        return np.where(history < source.uniform[:, None], -np.log(k), log(source.table[:, context, x[at]]))

    def plug_in(self, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return logsumexp(self.pointwise(rows) + log_weights, axis=0)

    def prior_marginals(self, names: Sequence[str], run: Run) -> Iterator[tuple[str, Any]]:
        """Every transition probability has the same prior, whatever the depth."""
        yield from super().prior_marginals([name for name in names if name != "transition"], run)
        if "transition" in names:
            k = self.problem.k
            empty = self.problem.rows(Counts.dense(np.zeros((1, k))), 1.0, "gibbs")
            draws = np.exp(empty.draw(np.zeros(80_000 // k + 1, dtype=int), run.rng))
            yield "transition", run.rng.permutation(draws.ravel())[:, None, None]

    def keeps_pointwise(self) -> bool:
        return False

    def kept_scores(self) -> LeftOut | None:
        steps = self.problem.x.size * (self.model.depth + 1)
        cheap = 0 < self.problem.record.n <= KEPT_SCORES and 0 < steps <= 5 * KEPT_SCORES
        return left_out(self.problem, self.complexity.lam, self.estimator) if cheap else None


class SequenceClass(SizedModel):
    """Subclasses set `problem`."""

    posterior_type: type[Posterior] = SequencePosterior
    default_draws = 100
    problem: type["SequenceProblem"]

    def __init__(self, depth: int, name: str, initial: str, alphabet: Any, several: bool) -> None:
        self.depth = checks.count(depth, name, least=0, most=MAX_DEPTH)
        self.initial = checks.choice(initial, "initial", ["uniform", "condition"])
        self.alphabet, self.several = Alphabet.stated(alphabet), bool(several)
        self.arguments = {name: self.depth, "initial": initial, "several": self.several}
        self.arguments["alphabet"] = self.alphabet and self.alphabet.labels

    @property
    def skip(self) -> int:
        """How many first symbols of each sequence have no gram."""
        return self.depth

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        if chunked.is_chunked(data):
            return self._streamed(data, data_weights, nan_policy)
        return self.problem(self, encode(data, self.alphabet, nan_policy, several=self.several), data_weights)

    def _streamed(self, data: Any, data_weights: Any, nan_policy: str) -> Problem:
        if data.dtype.kind not in "biuf":
            raise TypeError("A Dask array of symbols must hold numbers.")
        surveys, seen = zip(*chunked.over_chunks(data, _look), strict=True)
        chunked.refuse_missing(list(surveys), nan_policy, data_weights)
        alphabet = encode(np.concatenate(seen), self.alphabet).alphabet
        packing = contexts.Packing.of(len(alphabet), self.depth)
        packed, weight = np.empty((packing.word[-1] + 1, 0), dtype=np.int64), np.empty(0)
        for more, extra in chunked.over_chunks(data, partial(_reduce, alphabet, packing, self.skip), self.depth):
            packed, weight = contexts.distinct(np.c_[packed, more], np.r_[weight, extra])
        problem = self.problem(
            self, Coded(np.empty(0, dtype=np.int32), np.array([0, data.size]), alphabet, slice(None)), None
        )
        problem.grams = Grams(packing, packed, weight)
        problem.record = replace(problem.record, fingerprint=digest(sum(survey[0] for survey in surveys)))
        return problem

    def bound(self, origin: Origin) -> Model:
        require_same(origin.settings, self.arguments, "several")
        return self

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        if data is not None:
            return super().recall(origin, data)
        codes, stored = origin.x(), origin.data.constant
        coded = Coded(codes, stored["bounds"], Alphabet(stored["alphabet"].tolist()), slice(None))
        return self.problem(self, coded, origin.weights())


def _look(values: np.ndarray, position: int) -> tuple[tuple[int, int, int], np.ndarray]:
    return chunked.survey(values, position), np.unique(values)


def _reduce(
    alphabet: Alphabet, packing: contexts.Packing, skip: int, values: np.ndarray, position: int
) -> tuple[np.ndarray, np.ndarray]:
    lead = min(position, packing.depth)
    return contexts.distinct(
        contexts.grams(encode(values, alphabet).codes, np.array([0, values.size]), max(lead, skip), packing), None
    )


class SequenceProblem(ExactProblem):
    """An observation is a scored symbol; the symbols before it are its covariates. Subclasses give `solved`."""

    model: Any
    exchangeable = False

    def __init__(self, model: SequenceClass, coded: Coded, weights: Any) -> None:
        self.model, self.coded, self.x, self.k = model, coded, coded.codes, len(coded.alphabet)
        self.packing = contexts.Packing.of(self.k, model.depth)
        self.lengths = np.diff(coded.bounds)
        checks.count(
            int(coded.codes.size * (self.packing.word[-1] + 1)),
            "The length times the words that a context takes",
            least=0,
            most=MAX_WORDS,
        )
        self.first = model.depth if model.initial == "condition" else 0
        n = int(np.maximum(self.lengths - self.first, 0).sum())
        self.weights = None if weights is None else checks.weights(weights, (n,))
        numbers = coded.alphabet.numbers
        total = sum(checksum(numbers[coded.codes[rows]], rows.start) for rows in blocks(coded.codes.size, 1, 1 << 17))
        self.record = DataRecord(
            n,
            digest(total + checksum(coded.bounds[1:-1])),
            "mass",
            prior_uses_data="" if model.alphabet else UNPAID_ALPHABET,
        ).weighted(self.weights, repeatable=False)

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The position of each observation, and the number of symbols before it in its sequence."""
        if self.x.size < self.coded.bounds[-1]:
            raise Unsupported(
                "This method visits single symbols, which a Dask array is not read for. Pass a part of it."
            )
        history = np.arange(self.x.size) - np.repeat(self.coded.bounds[:-1], self.lengths)
        return np.flatnonzero(history >= self.first), history[history >= self.first]

    @cached_property
    def grams(self) -> Grams:
        weights = None if self.weights is None else self.weights[self.scored[1] >= self.model.skip]
        return Grams(
            self.packing,
            *contexts.distinct(contexts.grams(self.x, self.coded.bounds, self.model.skip, self.packing), weights),
        )

    def uniform_cost(self, count: int) -> float:
        """The loss of coding the first `count` symbols of each sequence uniformly, unless they are conditioned on."""
        if self.first:
            return 0.0
        weight = (
            np.minimum(self.lengths, count).sum()
            if self.weights is None
            else self.weights[self.scored[1] < count].sum()
        )
        return float(weight * np.log(self.k))

    def weighted(self, weights: np.ndarray) -> "SequenceProblem":
        return type(self)(self.model, self.coded, weights)

    def data(self) -> Data:
        kept = Data.of(self.x, None, constant={"bounds": self.coded.bounds, "alphabet": self.coded.alphabet.labels})
        return replace(kept, weights={"weight": self.weights}) if kept.observed and self.weights is not None else kept

    def rows(self, counts: Counts, lam: float, estimator: str) -> Rows:
        """The estimate of each context's probabilities."""
        raise NotImplementedError

    def table_fits(self, depth: int, run: Run) -> bool:
        return run.size * float(self.k) ** min(depth + 1, 50) <= TABLE_LIMIT

    def nodes_at(self, trie: Trie, depth: int) -> np.ndarray:
        """The node of every possible context of one depth, or −1. The most recent symbol is the leading digit."""
        nodes, keys = np.zeros(1, dtype=np.int64), trie.parent * self.k + trie.edge
        for _ in range(depth):
            nodes = np.where(nodes[:, None] < 0, -1, look_up(keys, nodes[:, None] * self.k + np.arange(self.k))).ravel()
        return nodes

    def labelled(self, draws: dict[str, np.ndarray], run: Run) -> Draws:
        return Draws(draws, run.chains, {"transition": ["context", "symbol"]}, {"symbol": self.coded.alphabet.labels})

    def contexts(self, trie: Trie, rows: Rows, stop: np.ndarray) -> Contexts:
        return Contexts.of(self.coded.alphabet, trie, rows, stop, int(self.lengths.max()))
