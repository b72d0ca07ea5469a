"""A smooth density with stems on it: favoured round numbers, and single values that recur."""

from typing import Any

import numpy as np

from infocomp import checks
from infocomp.laws.base import Law
from infocomp.numerics.logspace import log
from infocomp.numerics.ramps import Ramp


class Heaped(Law):
    """Atom k is spread from `left[k]` to `right[k]`. Elsewhere, `warp` of the value has the law `smooth`.

    The last axis of `masses` has those of the atoms and then that of the rest.
    """

    def __init__(self, smooth: Law, warp: Ramp, left: np.ndarray, right: np.ndarray, masses: np.ndarray) -> None:
        self.smooth, self.warp, self.left, self.right, self.masses = smooth, warp, left, right, masses
        self.shape, self.rest = smooth.shape, masses[..., -1]

    def _pick(self, table: np.ndarray, column: np.ndarray) -> np.ndarray:
        return table[np.arange(len(table)), column] if self.shape else table[column]

    def _passed(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last atom that starts at or before x, its width, and the share of it that lies before x."""
        if not self.left.size:
            return np.zeros(x.shape, dtype=int), np.ones(x.shape), np.full(x.shape, -1.0)
        atom = np.maximum(np.searchsorted(self.left, x, "right") - 1, 0)
        width = self.right[atom] - self.left[atom]
        with np.errstate(over="ignore"):
            return atom, width, (x - self.left[atom]) / width

    def log_smooth(self, x: np.ndarray) -> np.ndarray:
        return log(self.rest) + self.smooth.log_density(self.warp.forward(x))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        atom, width, share = self._passed(x := np.asarray(x, dtype=float))
        between = self.log_smooth(x) + log(self.warp.slope(x))
        return np.where((share >= 0) & (share <= 1), log(self._pick(self.masses, atom) / width), between)

    def _atoms_below(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their mass below x, and in all."""
        (atom, _, share), sums = self._passed(x), np.cumsum(self.masses, axis=-1)
        sums, share = np.concatenate([0 * sums[..., :1], sums], axis=-1), share.clip(0, 1)
        return (1 - share) * self._pick(sums, atom) + share * self._pick(sums, atom + 1), sums[..., -2]

    def cdf(self, x: Any) -> np.ndarray:
        x = checks.floats(x, "x")
        return np.minimum(self._atoms_below(x)[0] + self.rest * self.smooth.cdf(self.warp.forward(x)), 1.0)[()]

    def sf(self, x: Any) -> np.ndarray:
        below, total = self._atoms_below(x := checks.floats(x, "x"))
        return np.clip(total - below + self.rest * self.smooth.sf(self.warp.forward(x)), 0.0, 1.0)[()]

    def support(self) -> tuple[Any, Any]:
        ends = np.r_[self.warp.backward(np.array(self.smooth.support())), self.left, self.right]
        return ends.min(), ends.max()

    def landmarks(self, fine: bool) -> np.ndarray:
        return np.r_[self.warp.backward(self.smooth.landmarks(fine)), self.warp.x, self.left, self.right]

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        x, columns = np.array(self.warp.backward(self.smooth.draw(size, rng))), self.masses.shape[-1]
        members = np.arange(self.shape[0]) if self.shape else 0
        place = np.searchsorted(np.cumsum(self.masses), members + rng.random(x.shape)) - columns * members
        atom = np.asarray(place).clip(0, columns - 1)
        hit = atom < columns - 1
        x[hit] = rng.uniform(self.left[atom[hit]], self.right[atom[hit]])
        return x

    def __getitem__(self, index: Any) -> Law:
        if np.ndim(np.arange(self.shape[0])[index]) > 1:
            return super().__getitem__(index)
        return Heaped(self.smooth[index], self.warp, self.left, self.right, self.masses[index])
