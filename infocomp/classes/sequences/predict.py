"""The predictive of a sequence class: a mixture, along each history, of the rows of its contexts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks
from infocomp.classes.multinomial import Rows
from infocomp.classes.sequences.trie import Trie
from infocomp.classes.symbols import Alphabet, encode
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
class SequenceModel:
    """Next-symbol probabilities, scores and simulation from a fit of `MarkovChains` or `ContextTrees`.

    The fit is not updated by the sequence that it scores. A symbol that it has never seen is added to the alphabet,
    with the probability that any symbol unseen in the same context has, and the others shrink to make room.
    """

    no_law = "A sequence's predictive has no ρ-divergence. Give ic.compute_divergence an ic.MarkovSource as reference."

    alphabet: Alphabet
    parent: np.ndarray
    edge: np.ndarray
    # The posterior probability that a node is a leaf, given that it is in the tree.
    stop: np.ndarray
    bounds: np.ndarray
    symbol: np.ndarray
    seen: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of(cls, alphabet: Alphabet, trie: Trie, rows: Rows, stop: np.ndarray) -> "SequenceModel":
        return cls(
            alphabet, trie.parent, trie.edge, stop, trie.counts.bounds, trie.counts.symbol, rows.seen, rows.unseen
        )

    def group(self) -> xr.Dataset:
        """The `contexts` group."""
        dims = {"node:": ("parent", "edge", "stop", "unseen"), "bound:": ("bounds",), "entry:": ("symbol", "seen")}
        variables = {name: (dim, getattr(self, name)) for dim, names in dims.items() for name in names}
        return xr.Dataset({**variables, "alphabet": ("code:", self.alphabet.labels)})

    @classmethod
    def read(cls, group: Any) -> "SequenceModel":
        arrays = {name: group[name].values for name in cls.__dataclass_fields__ if name != "alphabet"}
        return cls(Alphabet([s if s != "" else "\0" for s in group["alphabet"].values.tolist()]), **arrays)

    def _keys(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Ascending keys of the nodes and of the entries, for an alphabet of k symbols."""
        return self.parent * k + self.edge, np.repeat(np.arange(self.stop.size), np.diff(self.bounds)) * k + self.symbol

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
            stop = np.where(history[live] < lag, 1.0, self.stop[node])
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
            own = np.where(entry >= 0, np.r_[self.seen, 0.0][entry], self.unseen[node])
            total[live] += weight * own / (1 + (k - len(self.alphabet)) * self.unseen[node])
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
        children, entries = self._keys(k)
        uniform = checks.generator(random_state).random((size, 3))
        _simulate(
            codes,
            start.size,
            k,
            children,
            self.stop,
            self.bounds,
            self.symbol,
            self.seen - self.unseen[entries // k],
            uniform,
        )
        return self.alphabet.labels[codes[start.size :]]
