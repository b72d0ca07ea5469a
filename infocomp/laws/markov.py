"""Markov sources of finite order, and the divergence between the laws of their sequences."""

from typing import Any

import numpy as np

from infocomp import checks
from infocomp.laws.base import Law
from infocomp.laws.closed_forms import tables
from infocomp.laws.families import Table
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import log, times


class MarkovSource(Law):
    """A source on the symbols 0 … k − 1 whose first `order` symbols are uniform. It is a truth for sequences.

    Parameters
    ----------
    transition
        Probabilities with one axis per symbol of context, oldest first, and a last axis for the next symbol.
    """

    discrete, integrable = True, False

    def __init__(self, transition: Any) -> None:
        table = np.exp(Table.of(transition).log_masses)
        if len(set(table.shape)) > 1:
            raise ValueError(
                f"Every axis of transition must have the alphabet's length, but its shape is {table.shape}."
            )
        self.k, self.depth = table.shape[-1], table.ndim - 1
        # Rows are indexed by the context, with its most recent symbol as the leading digit.
        self.table = table.transpose(*reversed(range(self.depth)), -1).reshape(-1, self.k)
        self.uniform, self.length = np.array(self.depth), 1

    @classmethod
    def batch(cls, table: np.ndarray, uniform: np.ndarray, length: int) -> "MarkovSource":
        """Sources × contexts × symbols, each with its number of uniform first symbols, for sequences of `length`."""
        source = object.__new__(cls)
        source.table = table
        source.uniform = uniform
        source.length = length
        source.shape = table.shape[:-2]
        source.k = table.shape[-1]
        source.depth = round(np.log(table.shape[-2]) / np.log(source.k)) if source.k > 1 else 0
        return source

    def __getitem__(self, index: Any) -> "MarkovSource":
        return MarkovSource.batch(self.table[index], self.uniform[index], self.length)

    def deepened(self, depth: int) -> np.ndarray:
        """The table over longer contexts."""
        return np.repeat(self.table, self.k ** (depth - self.depth), axis=-2)

    def rvs(self, size: Any = None, random_state: Any = None) -> np.ndarray:
        """One sequence of `size` symbols."""
        rng = checks.generator(random_state)
        ends = np.cumsum(self.table, axis=-1)[:, :-1].tolist()
        out, context, lead = [], 0, self.k ** max(self.depth - 1, 0)
        for i, u in enumerate(rng.random(checks.count(size, "size", most=checks.MAX_SIZE)).tolist()):
            out.append(int(u * self.k) if i < self.uniform else sum(end <= u for end in ends[context]))
            context = out[-1] * lead + context // self.k if self.depth else 0
        return np.array(out)

    def log_steps(self, x: np.ndarray) -> np.ndarray:
        """The log probability of each symbol of one sequence, given those before it."""
        context = sum(
            (np.roll(x, lag) * self.k ** (self.depth - lag) for lag in range(1, self.depth + 1)), np.zeros_like(x)
        )
        return np.where(np.arange(x.size) < self.uniform, -np.log(self.k), log(self.table[context, x]))

    def divergence(self, other: Law, rho: float) -> np.ndarray:
        """D̄_ρ between the laws of whole sequences, per symbol. The length is that of `other`'s fit."""
        if not isinstance(other, MarkovSource) or other.k != self.k:
            raise ValueError("A Markov source can be compared only with another on the same alphabet.")
        length, depth = max(self.length, other.length), max(self.depth, other.depth, 1)
        q, many = self.deepened(depth), other.deepened(depth).reshape(-1, self.k**depth, self.k)
        starts = np.broadcast_to(other.uniform, other.shape).ravel()
        parts = [
            _sequence_divergence(q, int(self.uniform), many[rows], starts[rows], length, rho)
            for rows in blocks(len(many), q.size)
        ]
        return np.concatenate(parts).reshape(other.shape) / length


def _sequence_divergence(
    q: np.ndarray, q_start: int, p: np.ndarray, p_start: np.ndarray, length: int, rho: float
) -> np.ndarray:
    """Step the measure q^(1−ρ) p^ρ over contexts. Once its shape has settled, every step adds the same amount."""
    k, total = q.shape[1], np.zeros(len(p))
    state = np.full(p.shape[:2], 1 / len(q))
    for i in range(length):
        if i <= max(q_start, p_start.max()):
            ours = q if i >= q_start else np.full_like(q, 1 / k)
            theirs = np.where((i >= p_start)[:, None, None], p, 1 / k)
            step = np.broadcast_to(ours ** (1 - rho) * theirs**rho, p.shape)
            rows = tables(log(theirs), log(ours), 1 - rho) if rho > 0.5 else tables(log(ours), log(theirs), rho)
        if 0 < rho < 1:
            gain = -np.log1p(np.maximum((state * np.expm1(-rho * (1 - rho) * rows)).sum(axis=1), -1)) / (
                rho * (1 - rho)
            )
        else:
            gain = times(state, rows).sum(axis=1)
        moved = (state[..., None] * step).reshape(len(p), -1, k, k).sum(axis=2).swapaxes(1, 2).reshape(state.shape)
        moved /= moved.sum(axis=1, keepdims=True) + 1e-300
        if i > max(q_start, p_start.max()) and np.abs(moved - state).max() < 1e-14:
            return total + gain * (length - i)
        total, state = total + gain, moved
    return total
