"""Markov chains of unknown order."""

from functools import cached_property
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.classes import priors
from infocomp.classes.multinomial import Coder, Counts, Rows
from infocomp.classes.sequences.base import SequenceClass, SequencePosterior, SequenceProblem
from infocomp.classes.sequences.trie import Trie
from infocomp.core import two_stage
from infocomp.core.arrays import Listing
from infocomp.core.covers import Discretisation
from infocomp.core.run import Run
from infocomp.numerics.logspace import choose, times


class ChainProblem(SequenceProblem):
    @cached_property
    def trie(self) -> Trie:
        return Trie.of(self.grams, lambda depth, rank, parent: np.ones(rank.size, dtype=bool))

    def rows(self, counts: Counts, lam: float, estimator: str) -> Rows:
        return self.model.coder.fit(counts, lam, estimator, self.model.sample_size or self.record.n)

    def solved(self, lam: float, estimator: str, run: Run) -> SequencePosterior:
        model, trie, k = self.model, self.trie, self.k
        rows = self.rows(trie.counts, lam, estimator)
        run = model.coder.run(estimator, run)
        seen, mean_log_lik, kl = (
            np.bincount(trie.depth, v, model.depth + 1)[model.orders] for v in (None, rows.mean_log_lik, rows.kl)
        )
        start = np.array([self.uniform_cost(order) for order in model.orders])
        with np.errstate(over="ignore"):
            kl = kl + times(rows.empty_kl, float(k) ** model.orders - seen)
        log_weights, complexity = two_stage.RULES[estimator](lam, model.log_prior, mean_log_lik - start, kl)
        which = choose(log_weights, run.size, run.rng)
        draws, log_lik = {"order": model.orders[which]}, -start[which]
        deepest = int(draws["order"].max())
        if self.table_fits(deepest, run):
            draws["transition"] = np.empty((run.size, k**deepest, k))
        for order in np.unique(draws["order"]):
            owners = np.flatnonzero(draws["order"] == order)
            if "transition" in draws:
                nodes = self.nodes_at(trie, order)
                logs = rows.draw(np.tile(nodes, owners.size), run.rng).reshape(owners.size, -1, k)
                draws["transition"][owners] = np.repeat(np.exp(logs), k ** (deepest - order), axis=1)
                log_lik[owners] += times(trie.counts.take(nodes).table(), logs).sum(axis=(1, 2))
            else:
                log_lik[owners] += [
                    rows.draw_log_lik(np.flatnonzero(trie.depth == order), run.rng).sum() for _ in owners
                ]
        weights = np.bincount(model.orders, np.exp(log_weights), model.depth + 1)
        later = np.cumsum(weights[::-1])[::-1]
        stop = np.divide(weights, later, out=np.ones_like(later), where=later > 0)[trie.depth]
        contexts = self.contexts(trie, rows, stop)
        found = SequencePosterior(self, complexity, self.labelled(draws, run), log_lik, contexts=contexts)
        found.listing = Listing(model.orders, model.log_prior, log_weights)
        return model.coder.marked(found)


class MarkovChains(SequenceClass):
    """Markov chains of every order up to a maximum.

    Data are as for `ContextTrees`. The fit's ``weights`` group runs over the orders.

    Parameters
    ----------
    max_order, min_order
        The range of orders. The r-th of them costs `code`'s length of r, and a single order is free.
    parameters, m, concentration
        How each row of transition probabilities is coded; see `Simplex`. The default is a Dirichlet mixture.
    initial
        ``"uniform"`` codes the first r symbols of an order-r chain uniformly. ``"condition"`` takes the first
        `max_order` symbols as given.
    alphabet, several
        As for `ContextTrees`.
    code
        See `integer_code_length`.
    """

    problem = ChainProblem

    def __init__(
        self,
        max_order: int = 4,
        *,
        min_order: int = 0,
        parameters: str = "dirichlet",
        m: int | None = None,
        concentration: float = 1.0,
        initial: str = "uniform",
        alphabet: Any = None,
        several: bool = False,
        code: str = "harmonic",
    ) -> None:
        super().__init__(max_order, "max_order", initial, alphabet, several)
        self.orders = np.arange(checks.count(min_order, "min_order", least=0, most=max_order), max_order + 1)
        self.log_prior = -priors.integer_code_length(np.arange(self.orders.size) + 1, code) * (self.orders.size > 1)
        self.coder = Coder(parameters, m, concentration)
        self.arguments |= {"min_order": int(min_order), "code": code, **self.coder.arguments}

    def covers(self, n: int) -> list[Discretisation]:
        k = len(self.alphabet or ())
        return self.coder.covers(n, k, float(k) ** self.orders, self.log_prior) if k else []

    @property
    def skip(self) -> int:
        return self.depth if self.initial == "condition" else 0
