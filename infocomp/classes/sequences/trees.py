"""Context trees: Markov chains whose memory depends on the past (Kontoyiannis and others 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from infocomp import checks
from infocomp.classes.multinomial import Coder, Counts, DirichletRows
from infocomp.classes.sequences import ranking, stepwise
from infocomp.classes.sequences.base import SequenceClass, SequencePosterior, SequenceProblem
from infocomp.classes.sequences.trie import Trie
from infocomp.core.arrays import Detail, LeftOut
from infocomp.core.covers import Discretisation
from infocomp.core.paths import Path
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.format.read import read
from infocomp.numerics import contexts
from infocomp.numerics.indices import look_up, ranges
from infocomp.numerics.logspace import times

# Contexts that a tree reaches with less probability than this are not kept on the fit.
NEGLIGIBLE = 1e-18
MAX_DRAWN_NODES = 50_000_000
# All draws together are expected to visit at most this many contexts with data by default, and a tenth without.
USUAL_DRAWN_NODES = 10_000_000


@dataclass(frozen=True)
class Splits(Detail):
    """The contexts that each drawn tree, its `owner`, splits. Each extends its `parent` by the symbol `edge`."""

    owner: Annotated[np.ndarray, "split:"]
    parent: Annotated[np.ndarray, "split:"]
    edge: Annotated[np.ndarray, "split:"]


@dataclass(eq=False, kw_only=True)
class TreePosterior(SequencePosterior):
    trees: Splits
    requires = ("statistics",)

    @staticmethod
    def of(fit: Any) -> "TreePosterior":
        """From a user's fit, without its model."""
        stored = read(fit).chosen()
        if stored.detail(TreePosterior, Splits) is None:
            raise checks.Unsupported("This is not a fit of ContextTrees.")
        return stored.posterior(TreePosterior)

    def uniform_start(self) -> np.ndarray:
        return np.full(self.size, self.model.depth)

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        at_start = self.problem.scored[1][rows] < self.model.depth
        return np.where(at_start, -np.log(self.problem.k), super().predictive_terms(rows))

    def leaves(self, draw: int) -> list[Any]:
        """Of one draw's tree, oldest symbol first."""
        trees, symbols = self.trees, self.contexts.alphabet.tolist()
        owner = self.statistics["draw_index"][checks.count(draw, "draw", least=0, most=self.size - 1)]
        split: dict[Any, tuple[int, ...]] = {}
        for node in np.flatnonzero(trees.owner == owner):
            split[node] = (int(trees.edge[node]), *split[trees.parent[node]]) if trees.parent[node] >= 0 else ()
        children = {(symbol, *context) for context in split.values() for symbol in range(len(symbols))}
        leaves = children.difference(split.values()) or {()}
        return [spelled(leaf, symbols) for leaf in sorted(leaves, key=lambda leaf: leaf[::-1])]


@dataclass
class _Solved:
    """The contexts that matter, with each one's probability of being in the tree, and of stopping there."""

    trie: Trie
    rows: DirichletRows
    reach: np.ndarray
    stop: np.ndarray
    # For a context with no data, the probability of stopping at each depth.
    empty_stop: np.ndarray
    complexity: Complexity


class TreeProblem(SequenceProblem):
    @property
    def prior(self) -> stepwise.TreePrior:
        return self.model.prior(self.k)

    def rows(self, counts: Counts, lam: float, estimator: str = "gibbs") -> DirichletRows:
        return DirichletRows(counts, 1 / lam, self.prior.concentration)

    def _weigh(self, lam: float, maximise: bool) -> _Solved:
        grams, prior, depth = self.grams, self.prior, self.model.depth
        empty, empty_stop = prior.empty(maximise)
        offsets = np.r_[0, np.cumsum(grams.widths[:depth])]
        odds = np.empty(offsets[-1])
        total = contexts.weigh(
            grams.symbol,
            grams.weight,
            grams.shared,
            self.k,
            depth,
            1 / lam,
            prior.concentration,
            prior.log_stop,
            prior.log_split,
            empty,
            maximise,
            offsets,
            odds,
        )

        def stopping(depths: Any, rank: np.ndarray, sign: int = 1) -> np.ndarray:
            found = (
                np.where(depths < depth, odds[np.minimum(offsets[depths] + rank, odds.size - 1)], np.inf)
                if odds.size
                else np.full(rank.size, np.inf)
            )
            return 1.0 * ((found >= 0) == (sign > 0)) if maximise else expit(sign * found)

        passed = [np.ones(1)]

        def wanted(level: int, rank: np.ndarray, parent: np.ndarray) -> np.ndarray:
            passed.append(passed[-1][parent] * stopping(level, rank, -1))
            return passed[-1] > NEGLIGIBLE

        trie = Trie.of(grams, wanted)
        reach = np.r_[1.0, np.concatenate(passed)[1 + trie.parent[1:]]]
        stop = np.where(reach * stopping(trie.depth, trie.rank, -1) > NEGLIGIBLE, stopping(trie.depth, trie.rank), 1.0)
        rows = self.rows(trie.counts, lam)
        start = self.uniform_cost(depth)
        mean_log_lik = (reach * stop) @ rows.mean_log_lik
        complexity = Complexity.exact(
            lam, start - mean_log_lik, mean_log_lik / lam - total, None if maximise else total - start / lam
        )
        return _Solved(trie, rows, reach, stop if grams.weight.size else empty_stop[:1], empty_stop, complexity)

    def _unseen_splits(self, solved: _Solved) -> float:
        """The expected number of contexts that a tree splits though the data never show them."""
        trie, below = solved.trie, np.zeros(self.model.depth + 2)
        for depth in range(self.model.depth - 1, -1, -1):
            below[depth] = min((1 - solved.empty_stop[depth]) * (1 + self.k * below[depth + 1]), 1e100)
        unseen = self.k - np.bincount(trie.parent[1:], minlength=trie.parent.size)
        return float((solved.reach * (1 - solved.stop) * unseen) @ below[trie.depth + 1])

    def _structures(self, solved: _Solved, whole: bool, run: Run) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Per level: the split nodes (draw, parent's place, edge), and the leaves with data (draw, node).

        Unless the trees are `whole`, they end at the contexts that have no data.
        """
        trie, k, rng = solved.trie, self.k, run.rng
        keys = trie.parent * k + trie.edge
        first = np.searchsorted(trie.parent, np.arange(trie.parent.size + 1))
        draw = np.arange(run.size)
        node = np.zeros(run.size, dtype=int)
        parent = np.full(run.size, -1)
        edge = np.zeros(run.size, dtype=int)
        splits, leaves = [], []
        for depth in range(self.model.depth + 1):
            # A node without data is listed only once it is known to split.
            split = (node < 0) | (rng.random(node.size) >= solved.stop[node])
            leaves.append(np.stack([draw[~split], node[~split]]))
            if not split.any():
                break
            splits.append(np.stack([draw[split], parent[split], edge[split]]))
            draw, node = draw[split], node[split]
            lengths = np.where(node < 0, 0, first[node + 1] - first[node])
            extra = rng.binomial(k, whole * (1 - solved.empty_stop[depth + 1]), node.size)
            checks.count(
                int(lengths.sum() + extra.sum()),
                "The number of contexts in all the drawn trees (lower draws, or raise stop)",
                least=0,
                most=MAX_DRAWN_NODES,
            )
            child, owner = ranges(first[node], lengths)
            by = np.repeat(np.arange(node.size), extra)
            symbol = np.concatenate(
                [np.empty(0, dtype=int), *(rng.choice(k, m, replace=False) for m in extra[extra > 0])]
            )
            unseen = (node[by] < 0) | (look_up(keys, node[by] * k + symbol) < 0)
            parent, edge = np.r_[owner, by[unseen]], np.r_[trie.edge[child], symbol[unseen]]
            draw, node = draw[parent], np.r_[child, np.full(unseen.sum(), -1)]
        return splits, leaves

    def _tables(self, solved: _Solved, splits: list[np.ndarray], run: Run) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's transition table, and its log-likelihood."""
        k, log_lik = self.k, np.zeros(run.size)
        table = np.zeros((run.size, 1, k))
        present = np.ones((run.size, 1), dtype=bool)
        codes = np.zeros(1, dtype=int)
        for depth in range(len(splits) + 1):
            split = np.zeros_like(present)
            if depth < len(splits):
                draw, parent, edge = splits[depth]
                codes = codes[parent] * k + edge
                split[draw, codes] = True
            draw, context = np.nonzero(present & ~split)
            nodes = self.nodes_at(solved.trie, depth)[context]
            logs = solved.rows.draw(nodes, run.rng)
            table[draw, context] = np.exp(logs)
            log_lik += np.bincount(draw, times(solved.trie.counts.take(nodes).table(), logs).sum(axis=1), run.size)
            if depth < len(splits):
                table, present = np.repeat(table, k, axis=1), np.repeat(split, k, axis=1)
        return table, log_lik

    def solved(self, lam: float, estimator: str, run: Run) -> TreePosterior:
        solved = self._weigh(lam, estimator == "mdl")
        affordable = int(USUAL_DRAWN_NODES / run.chains / solved.reach.sum())
        run = run.by_default(draws=int(np.clip(affordable, 1, run.draws)))
        whole = run.size * self._unseen_splits(solved) <= USUAL_DRAWN_NODES / 10
        splits, leaves = self._structures(solved, whole, run)
        sizes = (
            np.array([np.bincount(level[0], minlength=run.size) for level in splits]).reshape(-1, run.size).astype(int)
        )
        draws = {"leaves": 1 + (self.k - 1) * sizes.sum(axis=0), "depth": (sizes > 0).sum(axis=0)}
        if whole and self.table_fits(len(splits), run):
            draws["transition"], log_lik = self._tables(solved, splits, run)
        else:
            draw, node = np.concatenate(leaves, axis=1)
            log_lik = np.bincount(draw, solved.rows.draw_log_lik(node, run.rng), run.size)
        # A split's parent is counted within its level, and is stored by its place among all splits.
        offsets = np.cumsum([0, 0, *(level.shape[1] for level in splits)])
        levels = [level + np.array([[0], [offset], [0]]) for level, offset in zip(splits, offsets, strict=False)]
        trees = Splits(*np.concatenate([np.empty((3, 0), dtype=int), *levels], axis=1).astype(np.int32))
        contexts, log_lik = (
            self.contexts(solved.trie, solved.rows, solved.stop),
            log_lik - self.uniform_cost(self.model.depth),
        )
        found = TreePosterior(
            self, solved.complexity, self.labelled(draws, run), log_lik, contexts=contexts, trees=trees
        )
        found.method = "max-product" if estimator == "mdl" else "sum-product"
        found.notes = {} if whole else {"drawn_trees": "cut off at the contexts that have no data"}
        found.statistics = {"draw_index": np.arange(run.size)}
        return found

    def path(self, lams: np.ndarray, run: Run) -> Path:
        return Path.along(lams, lambda lam: self._weigh(lam, False).complexity, run)

    def _along_paths(self, lam: float, mode: str) -> tuple[np.ndarray, np.ndarray]:
        """`stepwise.scores`, with the first symbols of each sequence coded uniformly."""
        (at, history), power = self.scored, self.point_weights / lam
        inside, scores, log_z = history >= self.model.depth, np.full(at.size, -np.log(self.k)), np.zeros(at.size)
        scores[inside], log_z[inside] = stepwise.scores(self.x, at[inside], power[inside], self.prior, mode)
        uniform, total = np.where(inside, 0.0, power * scores), self._weigh(lam, False).complexity.log_z.value
        if mode in ("with", "without"):
            return scores, np.where(inside, log_z + uniform.sum(), total - uniform)
        # A uniform symbol leaves the trees' ln Z as the next other symbol finds it.
        later = np.r_[log_z[inside], total - uniform.sum()][np.cumsum(inside) - inside]
        return scores, later + np.cumsum(uniform) - uniform

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut | None:
        if estimator != "gibbs":
            return None
        elpd, log_z = self._along_paths(lam, "without")
        return LeftOut(elpd, self._along_paths(lam, "with")[0], log_z)

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> Sequence[np.ndarray]:
        """A tree's probabilities are linear in its parameters, so I-log is the predictive loss."""
        scores, log_z = self._along_paths(lam, "expected" if loss == "r-log" else "before")
        return -scores, log_z


class ContextTrees(SequenceClass):
    """All context trees up to a depth, each leaf with Dirichlet probabilities for the next symbol.

    Data are a string, bytes, a sequence of hashable symbols, or a list of lists or arrays for several sequences.
    `ic.gibbs` averages over all trees exactly; `ic.mdl` finds the best one; `top` lists the best few.

    Parameters
    ----------
    max_depth
        The longest context.
    concentration
        Of the Dirichlet prior. By default ½, or 2/k for k > 4 symbols, since large alphabets use few of their
        symbols in any one context.
    stop
        The prior probability that a context is a leaf. By default 1 − 2^(1−k), and at most 1 − 1/k². Where
        a low value makes huge trees, the drawn ones end at the contexts without data; all other numbers stay exact.
    initial
        The first `max_depth` symbols of each sequence are coded uniformly (``"uniform"``) or taken as given
        (``"condition"``).
    alphabet
        The symbols, or a number k for 0 … k − 1. By default those seen, and the fit then says that its prior used
        the data.
    several
        Read a list of strings, bytes or tuples as several sequences, and not as one sequence of words.
    """

    problem, posterior_type = TreeProblem, TreePosterior

    def __init__(
        self,
        max_depth: int = 10,
        *,
        concentration: float | None = None,
        stop: float | None = None,
        initial: str = "uniform",
        alphabet: Any = None,
        several: bool = False,
    ) -> None:
        super().__init__(max_depth, "max_depth", initial, alphabet, several)
        self.concentration = None if concentration is None else checks.positive(concentration, "concentration")
        self.stop = None if stop is None else checks.fraction(stop, "stop")
        self.arguments |= {"concentration": self.concentration, "stop": self.stop}

    def prior(self, k: int) -> stepwise.TreePrior:
        """The prior for k symbols."""
        split = min(max(0.5 ** min(k - 1, 100), 1 / k**2), 0.5) if self.stop is None else 1 - self.stop
        return stepwise.TreePrior(
            k, self.depth, self.concentration or min(0.5, 2 / k), float(np.log1p(-split)), float(np.log(split))
        )

    def covers(self, n: int) -> list[Discretisation]:
        """Every context tree is a chain of the full depth."""
        k = len(self.alphabet or ())
        return Coder("dirichlet", None, 1.0).covers(n, k, float(k) ** self.depth, np.zeros(1)) if k else []

    def top(self, data: Any, k: int = 5, *, lam: float = 1.0, nan_policy: str = "raise") -> pd.DataFrame:
        """The k trees of highest posterior weight.

        Returns
        -------
        pandas.DataFrame
            ``contexts`` lists each tree's leaves, oldest symbol first. The other columns are its number of
            ``leaves``, ``depth``, ``prior``, ``posterior`` and two-part ``objective``.
        """
        lam, k = checks.lam(lam), checks.count(k, "k", most=1000)
        problem: Any = self.given(data, None, nan_policy)
        solved, symbols = problem._weigh(lam, False), problem.coded.alphabet.symbols
        rows = []
        for score, log_prior, leaves in ranking.best_trees(
            solved.trie, solved.rows.mean_log_lik / lam - solved.rows.kl, problem.prior, k
        ):
            objective = problem.uniform_cost(self.depth) - lam * score
            posterior = np.exp((solved.complexity.objective.value - objective) / lam)
            contexts = [spelled(leaf, symbols) for leaf in leaves]
            rows.append((contexts, len(leaves), max(map(len, leaves)), np.exp(log_prior), posterior, objective))
        return pd.DataFrame(rows, columns=["contexts", "leaves", "depth", "prior", "posterior", "objective"])

    @staticmethod
    def contexts(fit: xr.DataTree, draw: int = 0) -> list[Any]:
        """The leaves of an MDL fit's tree, or of one draw of a Gibbs fit, oldest symbol first."""
        return TreePosterior.of(fit).leaves(draw)


def spelled(codes: tuple[int, ...], symbols: list[Any]) -> Any:
    """A context as a string if the symbols are characters, and otherwise as a tuple."""
    context = tuple(symbols[code] for code in codes)
    return "".join(context) if all(isinstance(s, str) and len(s) == 1 for s in symbols) else context
