"""The few best context trees: max-product that keeps a short list at each context."""

import heapq
from functools import cache
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.classes.sequences.stepwise import TreePrior
from infocomp.classes.sequences.trie import Trie

MAX_WORK = 20_000_000

# A subtree's score, its log prior, and its shape: None for a leaf, or a linked list of its children's shapes.
type Option = tuple[float, float, Any]


def best_trees(
    trie: Trie, log_evidence: np.ndarray, prior: TreePrior, count: int
) -> list[tuple[float, float, list[tuple[int, ...]]]]:
    """Each tree's score, log prior and leaves. Contexts too improbable to be in `trie` are left unsplit."""
    checks.count(trie.parent.size * prior.k, "Contexts × symbols, for a list of trees,", most=MAX_WORK)
    first = np.searchsorted(trie.parent, np.arange(trie.parent.size + 1))

    def options(evidence: float, depth: int, children: list[list[Option]] | None) -> list[Option]:
        stop = prior.log_stop if depth < prior.depth else 0.0
        split: list[Option] = [] if children is None else [(prior.log_split, prior.log_split, ())]
        for child in children or ():
            pairs = (
                (a[0] + b[0], a[1] + b[1], (a[2], b[2])) for i, a in enumerate(split) for b in child[: count // (i + 1)]
            )
            split = heapq.nlargest(count, pairs, key=lambda option: option[0])
        return heapq.nlargest(count, [(stop + evidence, stop, None), *split], key=lambda option: option[0])

    @cache
    def empty(depth: int) -> list[Option]:
        return options(0.0, depth, [empty(depth + 1)] * prior.k if depth < prior.depth else None)

    found: dict[int, list[Option]] = {}
    for node in reversed(range(trie.parent.size)):
        seen = {int(trie.edge[child]): found.pop(child) for child in range(first[node], first[node + 1])}
        depth = int(trie.depth[node])
        found[node] = options(
            log_evidence[node], depth, [seen.get(s) or empty(depth + 1) for s in range(prior.k)] if seen else None
        )

    def leaves(shape: Any, context: tuple[int, ...]) -> list[tuple[int, ...]]:
        listed: list[tuple[int, ...]] = [context] if shape is None else []
        for symbol in reversed(range(0 if shape is None else prior.k)):
            shape, child = shape
            listed = leaves(child, (symbol, *context)) + listed
        return listed

    return [(score, log_prior, leaves(shape, ())) for score, log_prior, shape in found[0]]
