"""What the sequence classes share: reading sequences into grams, and the groups of a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.classes import chunked
from infocomp.classes.multinomial import Counts, Rows
from infocomp.classes.sequences.predict import SequenceModel
from infocomp.classes.sequences.trie import Grams, Trie
from infocomp.classes.symbols import UNPAID_ALPHABET, Alphabet, Coded, encode
from infocomp.numerics import contexts
from infocomp.numerics.fingerprint import checksum, digest, weights_fingerprint
from infocomp.numerics.indices import blocks, look_up
from infocomp.numerics.logspace import log
from infocomp.protocol import ExactProblem, Model, Problem, Run
from infocomp.quantities import Complexity
from infocomp.result import DataRecord, Groups

MAX_DEPTH = 255
# The most 64-bit words that the grams of one fit may take: 8 GB.
MAX_WORDS = 10**9
# Each draw's whole transition table is stored while all of them hold no more numbers than this.
TABLE_LIMIT = 2_000_000


class SequenceClass(Model):
    """Subclasses set `problem`."""

    default_draws = 100
    reads = ("contexts",)
    problem: type["SequenceProblem"]

    def __init__(self, depth: int, name: str, initial: str, alphabet: Any, several: bool) -> None:
        self.depth = checks.count(depth, name, least=0, most=MAX_DEPTH)
        self.initial = checks.choice(initial, "initial", ["uniform", "condition"])
        self.alphabet, self.several = Alphabet.stated(alphabet), bool(several)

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

    def recall(self, fit: xr.DataTree) -> Problem:
        codes, weights = self.stored_data(fit)
        stored = fit["constant_data"]
        return self.problem(
            self,
            Coded(codes, stored["bounds"].values, Alphabet(stored["alphabet"].values.tolist()), slice(None)),
            weights,
        )

    def predictive(self, fit: Groups, **which: Any) -> SequenceModel:
        return SequenceModel.read(fit["contexts"])

    def held_out(self, fit: Groups, data: Any) -> np.ndarray:
        return self.predictive(fit).log_probabilities(data, several=self.several)

    def members(self, fit: Groups) -> Any:
        from infocomp.laws.markov import MarkovSource

        if "transition" not in fit["posterior"]:
            raise Unsupported(
                f"The draws' transition tables have more than {TABLE_LIMIT:,} numbers and were not "
                "stored. Use fewer draws."
            )
        table = result.stacked(fit, "posterior", "transition")
        return MarkovSource.batch(
            table, result.stacked(fit, "posterior", self.problem.SIZE), fit["contexts"].attrs["length"]
        )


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
    exact_predictive = linear = True
    # The posterior's variable that says how far back each draw looks.
    SIZE = "depth"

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
            weights_fingerprint=weights_fingerprint(self.weights),
        )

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

    def data_groups(self) -> dict[str, xr.Dataset]:
        if not 0 < self.x.size <= result.DATA_LIMIT:
            return {}
        groups = {"observed_data": result.labelled({"x": self.x.copy()})}
        groups["constant_data"] = result.labelled({"bounds": self.coded.bounds, "alphabet": self.coded.alphabet.labels})
        return groups | ({} if self.weights is None else {"data_weights": result.labelled({"weight": self.weights})})

    def stored(self, lam: float, estimator: str, groups: Groups) -> dict[str, xr.Dataset]:
        small = self.record.n and 0 < self.x.size * (self.model.depth + 1) <= 50_000
        return self.stored_scores(lam, estimator) if small else {}

    def rows(self, counts: Counts, lam: float, estimator: str) -> Rows:
        """The estimate of each context's probabilities."""
        raise NotImplementedError

    def prior_marginals(self, names: Sequence[str], run: Run) -> Iterator[tuple[str, Any]]:
        """Every transition probability has the same prior, whatever the depth."""
        yield from super().prior_marginals([name for name in names if name != "transition"], run)
        if "transition" in names:
            empty = self.rows(Counts.dense(np.zeros((1, self.k))), 1.0, "gibbs")
            draws = np.exp(empty.draw(np.zeros(80_000 // self.k + 1, dtype=int), run.rng))
            yield "transition", run.rng.permutation(draws.ravel())[:, None, None]

    def table_fits(self, depth: int, run: Run) -> bool:
        return run.size * float(self.k) ** min(depth + 1, 50) <= TABLE_LIMIT

    def nodes_at(self, trie: Trie, depth: int) -> np.ndarray:
        """The node of every possible context of one depth, or −1. The most recent symbol is the leading digit."""
        nodes, keys = np.zeros(1, dtype=np.int64), trie.parent * self.k + trie.edge
        for _ in range(depth):
            nodes = np.where(nodes[:, None] < 0, -1, look_up(keys, nodes[:, None] * self.k + np.arange(self.k))).ravel()
        return nodes

    def packed(
        self,
        complexity: Complexity,
        trie: Trie,
        rows: Rows,
        stop: np.ndarray,
        draws: dict[str, np.ndarray],
        log_lik: np.ndarray,
        run: Run,
    ) -> dict[str, xr.Dataset]:
        """The groups that every sequence fit has."""
        dims = {"transition": ["context", "symbol"]}
        coords = {"symbol": self.coded.alphabet.labels}
        return {
            "posterior": result.draws_group(draws, run.chains, dims, coords),
            "information": result.information(
                log_lik, (log_lik + complexity.objective.value) / complexity.lam, run.chains
            ),
            "contexts": SequenceModel.of(self.coded.alphabet, trie, rows, stop)
            .group()
            .assign_attrs(length=int(self.lengths.max())),
        }

    def predictive_terms(self, fit: Groups, rows: np.ndarray) -> np.ndarray:
        at, history = (values[rows] for values in self.scored)
        return log(self.model.predictive(fit).probabilities(self.x, at, history, self.x[at], self.k))

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        source = self.model.members(fit)
        at, history = (values[rows] for values in self.scored)
        context = np.zeros(at.size, dtype=np.int64)
        for lag in range(1, source.depth + 1):
            context = context * self.k + self.x[np.maximum(at - lag, 0)]
        return np.where(history < source.uniform[:, None], -np.log(self.k), log(source.table[:, context, self.x[at]]))
