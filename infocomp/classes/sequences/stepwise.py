"""Score each symbol of a sequence under the average over context trees, given all the others or those before it.

Adding or removing one symbol changes only the contexts on its own path, so the recursion is rerun along that path
alone, for all symbols at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln

from infocomp import checks

MAX_STEPS = 200_000_000


@dataclass(frozen=True)
class TreePrior:
    """A context is a leaf with probability exp(log_stop), unless it has the full depth, where it always is."""

    k: int
    depth: int
    concentration: float
    log_stop: float
    log_split: float

    def empty(self, maximise: bool) -> tuple[np.ndarray, np.ndarray]:
        """For a context with no data at each depth: its subtree's total, and its probability of stopping."""
        total, stop = np.zeros(self.depth + 2), np.ones(self.depth + 2)
        for t in reversed(range(self.depth)):
            if maximise:
                total[t] = max(self.log_stop, self.log_split + self.k * total[t + 1])
                stop[t] = total[t] == self.log_stop
            else:
                stop[t] = np.exp(self.log_stop)
        return total, stop


def _before(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of the earlier values in the same group."""
    order = np.argsort(groups, kind="stable")
    running = np.cumsum(values[order], dtype=np.longdouble) - values[order]
    out = np.empty(values.size)
    out[order] = running - running[np.searchsorted(groups[order], groups[order])]
    return out


def scores(codes: np.ndarray, at: np.ndarray, power: np.ndarray, prior: TreePrior, mode: str) -> np.ndarray:
    """The log predictive probability of the symbols `at`, each of which counts as `power` observations.

    A second row has ln Z of the symbols that each was predicted from.

    `mode` is "with" or "without" the symbol itself, or "before" for the earlier symbols only; "expected" is like
    "before", but gives the posterior mean of the log probability.
    """
    checks.count(at.size * (prior.depth + 1), "Symbols × depth, for scores of single symbols,", least=0, most=MAX_STEPS)
    k, a, stepping = prior.k, prior.concentration, mode in ("before", "expected")
    nodes = [np.zeros(at.size, dtype=np.int32)]
    for lag in range(1, prior.depth + 1):
        nodes.append(np.unique(nodes[-1] * np.int64(k) + codes[at - lag], return_inverse=True)[1].astype(np.int32))
    out = change = below = np.zeros(at.size)
    for depth in reversed(range(prior.depth + 1)):
        node = nodes[depth]
        _, first, cell = np.unique(node * np.int64(k) + codes[at], return_index=True, return_inverse=True)
        if stepping:
            count, n = _before(power, cell), _before(power, node)
        else:
            count, n = (np.maximum(np.bincount(g, power)[g] - power, 0.0) for g in (cell, node))
        # What the symbol adds to its context's log evidence, as a leaf and as a split.
        added = gammaln(a + count + power) - gammaln(a + count) - gammaln(k * a + n + power) + gammaln(k * a + n)
        if stepping:
            leaf, split = _before(added, node), _before(change, node)
        else:
            cells = gammaln(a + count + power)[first] - gammaln(a)
            leaf = np.bincount(node[first], cells)[node] + gammaln(k * a) - gammaln(k * a + n + power) - added
            one = np.unique(nodes[min(depth + 1, prior.depth)], return_index=True)[1]
            split = np.bincount(node[one], below[one])[node] - change
        leaf, split = (
            (leaf, np.full_like(leaf, -np.inf))
            if depth == prior.depth
            else (leaf + prior.log_stop, split + prior.log_split)
        )
        without, below = np.logaddexp(leaf, split), np.logaddexp(leaf + added, split + change)
        if mode == "with":
            stop, count, n = np.exp(leaf + added - below), count + power, n + power
        else:
            stop = np.exp(leaf - without)
        own = digamma(a + count) - digamma(k * a + n) if mode == "expected" else (a + count) / (k * a + n)
        out, change = stop * own + (1 - stop) * out, below - without
    return np.array([out if mode == "expected" else np.log(out), below if mode == "with" else without])
