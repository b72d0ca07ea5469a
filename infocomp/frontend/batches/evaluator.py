"""A graph's vectors at rows of x, in blocks that stay in the processor's cache."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import rewrite_graph
from pytensor.graph.basic import clone_get_equiv

from infocomp.frontend.batches.program import Program, Unbatchable
from infocomp.frontend.batches.rows import at_rows
from infocomp.numerics.indices import blocks
from infocomp.numerics.threads import threaded
from infocomp.samplers.native import CALL_COST

# The largest array of a block holds about this many numbers, and a block has at least this many points.
BLOCK_NUMBERS, LEAST_POINTS = 1 << 17, 8
# Unless that would pass this many numbers.
MOST_NUMBERS = 1 << 22
# A graph that takes more NumPy calls than this, as a long Scan does, is compiled. So are the gradients past the
# second number, since a climb asks for them many times and at few points.
MOST_CALLS, MOST_GRADIENT_CALLS = 50_000, 10_000
# From this many calls on, their overhead counts for more than the cache, and blocks are as large as they may be.
MANY_CALLS = 1000
# Rows are picked out before they are computed if they are less than this share of all.
FEW_ROWS = 0.9

type Prepared = Callable[..., list[np.ndarray]]


def simplified(outputs: Sequence[Any]) -> list[Any]:
    """As `pm.compile` would have them: invalid parameters give a density of 0, and the forms are the stable ones."""
    copies = clone_get_equiv([], outputs, copy_inputs=False, copy_orphans=False)
    rewrites = ["lower_xtensor", "local_check_parameter_to_ninf_switch", "canonicalize", "stabilize"]
    return list(rewrite_graph([copies[v] for v in outputs], include=rewrites))


class Batched:
    """One vector as a function of x and w, with an example of each. Raises `Unbatchable` if it must be compiled."""

    def __init__(self, symbols: tuple[Any, Any], output: Any, x: np.ndarray, w: np.ndarray) -> None:
        self._x, self._w = symbols
        self._whole = Program([self._x], [True], [output], [self._w])
        sizes = [x.size]
        with np.errstate(all="ignore"):
            (example,) = self._whole.given(w)(x[:, None], watch=lambda value: sizes.append(np.size(value)))
        if self._whole.calls > MOST_CALLS:
            raise Unbatchable("The graph is too long.")
        self._least_numbers = MOST_NUMBERS if self._whole.calls > MANY_CALLS else BLOCK_NUMBERS
        self.sizes, self._widest = [len(example)], max(sizes)

    def _run(
        self, prepared: Prepared, x: np.ndarray, size: int, widest: float, columns: Any = slice(None)
    ) -> np.ndarray:
        """Rows of this size. `widest` is the size of the largest array that one point needs."""
        out = np.empty((len(x), size))

        def work(rows: slice) -> None:
            out[rows] = prepared(x[rows].T)[0][columns].T

        numbers = int(np.clip(LEAST_POINTS * widest, self._least_numbers, MOST_NUMBERS))
        threaded(work, blocks(len(x), int(widest), numbers))
        return out

    @np.errstate(all="ignore")
    def __call__(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return self._run(self._whole.given(w), np.asarray(x, float), self.sizes[0], self._widest)


class BatchedDensity(Batched):
    """The `LogDensity` of a target, from the outputs of `Graph.density`."""

    def __init__(self, symbols: tuple[Any, Any], outputs: Sequence[Any], x: np.ndarray, w: np.ndarray) -> None:
        head, self._terms, self._prior = outputs
        super().__init__(symbols, head, x, w)
        self._pointwise = Program([self._x], [True], [self._terms], [self._w])
        with np.errstate(all="ignore"):
            self.sizes.append(len(self._pointwise.given(w)(x[:, None])[0]))
        self.slow_gradients = self._whole.calls > MOST_GRADIENT_CALLS
        self.cost, self._rows = CALL_COST + sum(self.sizes), pt.lvector("rows")

    def lenient(self) -> "BatchedDensity":
        """It raises nothing."""
        return self

    @cached_property
    def _picked(self) -> Any:
        return at_rows(self._terms, self._rows)

    @cached_property
    def _some(self) -> Program:
        return Program([self._x], [True], [self._picked], [self._w, self._rows])

    @cached_property
    def _heights(self) -> list[Program]:
        """Over all rows, and over some."""
        totals = [self._w[: self.sizes[1]] * self._terms, self._w[self._rows] * self._picked]
        outputs = [pt.concatenate([self._prior[:1], total.sum(keepdims=True), self._prior[1:]]) for total in totals]
        return [Program([self._x], [True], [output], [self._w, self._rows]) for output in outputs]

    def _widest_for(self, rows: int) -> float:
        """Wide enough in any case not to run out of memory, if a part of the graph cannot leave rows out."""
        return max(self._widest * max(rows / self.sizes[1], BLOCK_NUMBERS / MOST_NUMBERS), self.sizes[0])

    @np.errstate(all="ignore")
    def heights(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(w[: self.sizes[1]])
        prepared, d = self._heights[rows.size < self.sizes[1]].given(w, rows), x.shape[1]
        found = self._run(prepared, x, self.sizes[0] - 2 * d, self._widest_for(rows.size))
        return np.concatenate([found[:, :2], np.full((len(x), 2 * d), np.nan), found[:, 2:]], axis=1)

    @np.errstate(all="ignore")
    def pointwise(self, x: np.ndarray, w: np.ndarray, rows: Any) -> np.ndarray:
        wanted = np.arange(self.sizes[1])[rows]
        if wanted.size >= FEW_ROWS * self.sizes[1]:
            return self._run(self._pointwise.given(w), x, wanted.size, self._widest, rows)
        ascending, order = np.unique(wanted, return_inverse=True)
        return self._run(self._some.given(w, ascending), x, wanted.size, self._widest_for(wanted.size), order)
