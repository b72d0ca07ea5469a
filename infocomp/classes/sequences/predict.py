"""The predictive of a sequence class: a mixture, along each history, of the rows of its contexts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numba
import numpy as np
import pandas as pd
from scipy.special import softmax

from infocomp import checks
from infocomp.classes.multinomial import Rows
from infocomp.classes.sequences.trie import Trie
from infocomp.classes.symbols import Alphabet, encode
from infocomp.core.arrays import Detail
from infocomp.numerics.indices import look_up
from infocomp.numerics.logspace import log


@numba.njit(cache=True, nogil=True)
def _simulate(
    codes: np.ndarray,
    start: int,
    k: int,
    children: np.ndarray,
    stop: np.ndarray,
    bounds: np.ndarray,
    symbol: np.ndarray,
    excess: np.ndarray,
    uniform: np.ndarray,
) -> None:
    for i in range(start, codes.size):
        # One uniform number chooses the context, rescaled at each step; another chooses the symbol.
        node, lag, u = 0, 1, uniform[i - start, 0]
        while node >= 0 and u >= stop[node] and lag <= i:
            u, key = (u - stop[node]) / (1 - stop[node]), node * k + codes[i - lag]
            place = np.searchsorted(children, key)
            node = place if place < children.size and children[place] == key else -1
            lag = lag + 1
        codes[i], u = int(uniform[i - start, 2] * k), uniform[i - start, 1]
        for entry in range(bounds[node], bounds[node + 1] if node >= 0 else -1):
            u -= excess[entry]
            if u < 0:
                codes[i] = symbol[entry]
                break


@dataclass(frozen=True)
class Contexts(Detail):
    """A tree of contexts. A node's entries, between two `bounds`, give each `symbol` its probability `seen`."""

    alphabet: Annotated[np.ndarray, "code:"]
    parent: Annotated[np.ndarray, "node:"]
    edge: Annotated[np.ndarray, "node:"]
    # The posterior probability that a node is a leaf, given that it is in the tree.
    stop: Annotated[np.ndarray, "node:"]
    unseen: Annotated[np.ndarray, "node:"]
    bounds: Annotated[np.ndarray, "bound:"]
    symbol: Annotated[np.ndarray, "entry:"]
    seen: Annotated[np.ndarray, "entry:"]
    # Of the longest sequence that was fitted.
    length: int

    @classmethod
    def of(cls, alphabet: Alphabet, trie: Trie, rows: Rows, stop: np.ndarray, length: int) -> "Contexts":
        entries = trie.counts.bounds, trie.counts.symbol, rows.seen
        return cls(alphabet.labels, trie.parent, trie.edge, stop, rows.unseen, *entries, length)


class SequenceModel:
    """Next-symbol probabilities, scores and simulation from a fit of `MarkovChains` or `ContextTrees`.

    The fit is not updated by the sequence that it scores. A symbol that it has never seen is added to the alphabet,
    with the probability that any symbol unseen in the same context has, and the others shrink to make room.
    """

    no_law = "A sequence's predictive has no ρ-divergence. Give ic.compute_divergence an ic.MarkovSource as reference."

    def __init__(self, tree: Contexts) -> None:
        self.tree, self.alphabet = tree, Alphabet.saved(tree.alphabet)

    @staticmethod
    def mixed(models: Sequence["SequenceModel"], log_weights: np.ndarray) -> "SequenceModel":
        """Their weighted average at each symbol."""
        if any(model.alphabet != models[0].alphabet for model in models):
            raise checks.Unsupported("The members' alphabets differ. Give them the same alphabet=.")
        return _Average(models, softmax(log_weights))

    def _keys(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Ascending keys of the nodes and of the entries, for an alphabet of k symbols."""
        return self.tree.parent * k + self.tree.edge, np.repeat(
            np.arange(self.tree.stop.size), np.diff(self.tree.bounds)
        ) * k + self.tree.symbol

    def _walk(
        self, codes: np.ndarray, at: np.ndarray, history: np.ndarray, k: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Level by level: which of the positions `at` are still in the tree, their nodes, and each node's weight."""
        children = self._keys(k)[0]
        live = np.arange(at.size)
        node = np.zeros(at.size, dtype=np.int64)
        reach = np.ones(at.size)
        lag = 1
        while live.size:
            # Where the history runs out, the longest context that it has must serve.
            stop = np.where(history[live] < lag, 1.0, self.tree.stop[node])
            yield live, node, reach * stop
            live, node, reach = live[stop < 1], node[stop < 1], (reach * (1 - stop))[stop < 1]
            node = look_up(children, node * k + codes[at[live] - lag])
            live, node, reach, lag = live[node > 0], node[node > 0], reach[node > 0], lag + 1

    def probabilities(
        self, codes: np.ndarray, at: np.ndarray, history: np.ndarray, following: np.ndarray, k: int
    ) -> np.ndarray:
        """Of the symbols `following` at positions `at`, which have `history` symbols before them."""
        entries, total, used = self._keys(k)[1], np.zeros(at.size), np.zeros(at.size)
        for live, node, weight in self._walk(codes, at, history, k):
            entry = look_up(entries, node * k + following[live])
            own = np.where(entry >= 0, np.r_[self.tree.seen, 0.0][entry], self.tree.unseen[node])
            total[live] += weight * own / (1 + (k - len(self.alphabet)) * self.tree.unseen[node])
            used[live] += weight
        # Below the contexts that were seen, every symbol is equally likely.
        return total + np.where(used < 1 - 1e-14, 1 - used, 0.0) / k

    def next_symbol(self, context: Any = ()) -> pd.Series:
        """The probability of each symbol after `context`, whose last symbol is the most recent."""
        coded = encode(context, self.alphabet, extend=True)
        k, end = len(coded.alphabet), np.full(len(coded.alphabet), coded.codes.size)
        return pd.Series(
            self.probabilities(coded.codes, end, end, np.arange(k), k),
            pd.Index(coded.alphabet.symbols, tupleize_cols=False),
        )

    def log_probabilities(self, sequence: Any, *, several: bool = False) -> np.ndarray:
        """The log probability of each symbol given those before it."""
        coded = encode(sequence, self.alphabet, several=several, extend=True)
        at = np.arange(coded.codes.size)
        history = at - np.repeat(coded.bounds[:-1], np.diff(coded.bounds))
        return log(self.probabilities(coded.codes, at, history, coded.codes, len(coded.alphabet)))

    def logpmf(self, sequence: Any) -> float:
        """The log probability of a whole sequence."""
        return float(self.log_probabilities(sequence).sum())

    def pmf(self, sequence: Any) -> float:
        """The probability of a whole sequence."""
        return float(np.exp(self.logpmf(sequence)))

    def log_loss(self, sequence: Any, *, skip: int = 0) -> float:
        """The mean loss per symbol in nats, leaving the first `skip` symbols as context only."""
        values = self.log_probabilities(sequence)[checks.count(skip, "skip", least=0) :]
        if not values.size:
            raise ValueError("The sequence has no symbol left to score.")
        return float(-values.mean())

    def rvs(self, size: int, random_state: Any = None, *, context: Any = ()) -> np.ndarray:
        """Simulate `size` symbols that continue `context`."""
        start, k = encode(context, self.alphabet, extend=True).codes, len(self.alphabet)
        if (start >= k).any():
            raise ValueError("context holds a symbol outside the alphabet.")
        codes = np.r_[start, np.zeros(checks.count(size, "size", least=0, most=checks.MAX_SIZE), dtype=np.int64)]
        self._continue(codes, start.size, checks.generator(random_state))
        return self.alphabet.labels[codes[start.size :]]

    def _continue(self, codes: np.ndarray, start: int, rng: np.random.Generator) -> None:
        _simulate(codes, start, *self._tables, rng.random((codes.size - start, 3)))

    @cached_property
    def _tables(self) -> tuple[Any, ...]:
        tree, k = self.tree, len(self.alphabet)
        children, entries = self._keys(k)
        return k, children, tree.stop, tree.bounds, tree.symbol, tree.seen - tree.unseen[entries // k]


class _Average(SequenceModel):
    def __init__(self, models: Sequence[SequenceModel], weights: np.ndarray) -> None:
        self.models, self.weights, self.alphabet = models, weights, models[0].alphabet

    def probabilities(self, *arguments: Any) -> np.ndarray:
        return self.weights @ np.array([model.probabilities(*arguments) for model in self.models])

    def _continue(self, codes: np.ndarray, start: int, rng: np.random.Generator) -> None:
        for i, which in enumerate(rng.choice(len(self.models), codes.size - start, p=self.weights), start):
            self.models[which]._continue(codes[: i + 1], i, rng)
