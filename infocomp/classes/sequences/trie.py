"""The contexts that a fit needs, as a tree with counts, built from sorted grams one level at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infocomp.classes.multinomial import Counts
from infocomp.numerics.contexts import Packing, shared_depths
from infocomp.numerics.indices import ranges


@dataclass(frozen=True)
class Grams:
    """Distinct grams in order, with their weights."""

    packing: Packing
    packed: np.ndarray
    weight: np.ndarray

    @cached_property
    def shared(self) -> np.ndarray:
        return shared_depths(
            np.ascontiguousarray(self.packed), self.packing.bits, self.packing.word, self.packing.shift
        )

    @cached_property
    def symbol(self) -> np.ndarray:
        return self.packing.field(self.packed, self.packing.depth).astype(np.int32)

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of contexts seen at each depth."""
        return np.cumsum(np.bincount(self.shared + 1, minlength=self.packing.depth + 1))[: self.packing.depth + 1]


@dataclass(frozen=True)
class Trie:
    """Nodes in order of depth, then parent, then `edge`, the symbol that extends the parent one step back.

    `rank` is a node's place among all the contexts seen at its depth, also those left out here.
    """

    parent: np.ndarray
    edge: np.ndarray
    depth: np.ndarray
    rank: np.ndarray
    counts: Counts

    @classmethod
    def of(cls, grams: Grams, wanted: Callable[[int, np.ndarray, np.ndarray], np.ndarray]) -> "Trie":
        """`wanted(depth, rank, parent)` says which nodes of a level to extend; `parent` counts within its level."""
        packing, k, size = grams.packing, grams.packing.k, grams.weight.size
        first, last, rank, parent, edge = (np.array([value]) for value in (0, size, 0, -1, 0))
        levels, offset = [], 0
        for depth in range(packing.depth + 1):
            levels.append(
                (
                    np.where(parent < 0, -1, parent + offset),
                    edge,
                    np.full(rank.size, depth),
                    rank,
                    *_count(grams, first, last),
                )
            )
            offset = sum(level[0].size for level in levels[:-1])
            if depth == packing.depth or not size or not (grown := np.flatnonzero(wanted(depth, rank, parent))).size:
                break
            starts = np.r_[np.flatnonzero(grams.shared <= depth), size]
            low = np.searchsorted(starts, first[grown])
            high = np.searchsorted(starts, last[grown])
            rank, owner = ranges(low, high - low)
            edge = packing.field(grams.packed[:, starts[rank]], depth)
            rank, parent, edge = rank[edge < k], grown[owner][edge < k], edge[edge < k]
            first, last = starts[rank], starts[rank + 1]
        parent, edge, depths, rank, lengths, symbol, count = map(np.concatenate, zip(*levels, strict=True))
        return cls(parent, edge, depths, rank, Counts(k, np.r_[0, np.cumsum(lengths)], symbol, count))


def _count(grams: Grams, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For runs of grams: each run's number of distinct symbols, those symbols, and their counts."""
    k = grams.packing.k
    if first.size * (k + 2000) < (last - first).sum():
        table = np.array(
            [np.bincount(grams.symbol[a:b], grams.weight[a:b], k) for a, b in zip(first, last, strict=True)]
        )
        row, symbol = np.nonzero(table)
        return np.bincount(row, minlength=first.size), symbol, table[row, symbol]
    index, owner = ranges(first, last - first)
    keys, inverse = np.unique(owner * k + grams.symbol[index], return_inverse=True)
    return (
        np.bincount(keys // k, minlength=first.size),
        keys % k,
        np.bincount(inverse, grams.weight[index]).astype(float),
    )
