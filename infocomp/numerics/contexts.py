"""Count which symbol follows which context, in memory that follows the contexts seen.

A *gram* is a symbol with the `depth` symbols before it, most recent first, packed into 63-bit words. Sorted grams
list the contexts of every depth in runs, so one pass per depth counts them. The code k marks history that is missing.
"""

from dataclasses import dataclass
from math import lgamma

import numba
import numpy as np


@dataclass(frozen=True)
class Packing:
    """Where each of a gram's fields lies. Field j < depth is the symbol j + 1 steps back; the last is the symbol."""

    k: int
    depth: int
    bits: int
    word: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, k: int, depth: int) -> "Packing":
        bits = k.bit_length()
        word, place = np.divmod(np.arange(depth + 1), 63 // bits)
        return cls(k, depth, bits, word, (np.bincount(word)[word] - 1 - place) * bits)

    def field(self, grams: np.ndarray, j: int) -> np.ndarray:
        return grams[self.word[j]] >> self.shift[j] & ((1 << self.bits) - 1)


@numba.njit(cache=True, nogil=True)
def _pack(
    codes: np.ndarray,
    bounds: np.ndarray,
    skip: int,
    k: int,
    bits: int,
    word: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
) -> None:
    depth = word.size - 1
    for w in range(len(out)):
        fields = np.flatnonzero(word[:depth] == w)
        own, at = word[depth] == w, 0
        for s in range(bounds.size - 1):
            history = 0
            for j in fields:
                history |= k << shift[j]
            for i in range(bounds[s], bounds[s + 1]):
                if fields.size and i - fields[0] > bounds[s]:
                    # Every field moves one step further back, and the oldest drops out.
                    history = (history >> bits >> shift[fields[-1]] << shift[fields[-1]]) | np.int64(
                        codes[i - fields[0] - 1]
                    ) << shift[fields[0]]
                if i - bounds[s] >= skip:
                    out[w, at] = history | codes[i] if own else history
                    at += 1


def grams(codes: np.ndarray, bounds: np.ndarray, skip: int, packing: Packing) -> np.ndarray:
    """Words × positions, leaving out the first `skip` positions of each sequence."""
    out = np.empty((packing.word[-1] + 1, np.maximum(np.diff(bounds) - skip, 0).sum()), dtype=np.int64)
    _pack(
        np.require(codes, np.int32, ["C", "W"]),
        bounds.astype(np.int64),
        skip,
        packing.k,
        packing.bits,
        packing.word,
        packing.shift,
        out,
    )
    return out


def distinct(packed: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted grams of positive weight, and their weights. `packed` may be reordered."""
    if weights is None and len(packed) == 1:
        packed[0].sort()
    else:
        order = np.lexsort(packed[::-1])
        packed, weights = packed[:, order], None if weights is None else weights[order]
    if not packed.size:
        return packed, np.empty(0)
    starts = np.flatnonzero(np.r_[True, (packed[:, 1:] != packed[:, :-1]).any(axis=0)])
    totals = (
        np.diff(starts, append=packed.shape[1]).astype(float) if weights is None else np.add.reduceat(weights, starts)
    )
    return (packed[:, starts], totals) if totals.all() else (packed[:, starts[totals > 0]], totals[totals > 0])


@numba.njit(cache=True, nogil=True)
def shared_depths(packed: np.ndarray, bits: int, word: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """How many steps of context each sorted gram shares with the one before; −1 for the first."""
    out = np.full(packed.shape[1], -1, dtype=np.int16)
    for g in range(1, out.size):
        j = word.size - 1 if len(packed) == 1 else 0
        if len(packed) == 1:
            difference = packed[0, g] ^ packed[0, g - 1]
            while j and difference >> shift[j - 1]:
                j -= 1
        else:
            while j < word.size - 1 and not (packed[word[j], g] ^ packed[word[j], g - 1]) >> shift[j]:
                j += 1
        out[g] = j
    return out


@numba.njit(cache=True, nogil=True)
def weigh(
    symbol: np.ndarray,
    weight: np.ndarray,
    shared: np.ndarray,
    k: int,
    depth: int,
    beta: float,
    a: float,
    log_stop: float,
    log_split: float,
    empty: np.ndarray,
    maximise: bool,
    offsets: np.ndarray,
    stop: np.ndarray,
) -> float:
    """Run the tree recursion over sorted grams, closing each context as its run ends, deepest first.

    Each context's log odds of stopping go to `stop`, level by level from `offsets`. `empty[t]` is the total of a
    subtree at depth t with no data. Returns the root's total.
    """
    table = np.array([[lgamma(c + beta * n) - lgamma(c) for n in range(256)] for c in (a, k * a)])
    counts, held = np.zeros((depth + 1, k)), np.empty((depth + 1, k), dtype=np.int32)
    sizes = np.zeros(depth + 1, dtype=np.int64)
    children = np.zeros(depth + 1)
    at = offsets.copy()
    total = empty[0]
    for g in range(symbol.size):
        held[depth, sizes[depth]], counts[depth, symbol[g]] = symbol[g], weight[g]
        sizes[depth] += 1
        for t in range(depth, shared[g + 1] if g + 1 < symbol.size else -1, -1):
            n, total = 0.0, 0.0
            for i in range(sizes[t]):
                s = held[t, i]
                c, counts[t, s] = counts[t, s], 0.0
                n += c
                total += table[0, int(c)] if c < 256 and c == int(c) else lgamma(a + beta * c) - lgamma(a)
                if t:
                    if not counts[t - 1, s]:
                        held[t - 1, sizes[t - 1]] = s
                        sizes[t - 1] += 1
                    counts[t - 1, s] += c
            total -= table[1, int(n)] if n < 256 and n == int(n) else lgamma(k * a + beta * n) - lgamma(k * a)
            if t < depth:
                leaf, split = log_stop + total, log_split + children[t] + k * empty[t + 1]
                stop[at[t]], total = leaf - split, max(leaf, split)
                if not maximise and abs(leaf - split) < 40:
                    total += np.log1p(np.exp(-abs(leaf - split)))
                at[t] += 1
            sizes[t], children[t] = 0, 0.0
            if t:
                children[t - 1] += total - empty[t]
    return total
