"""Slices and indices into long arrays."""

from collections.abc import Iterator
from math import prod

import numpy as np

from infocomp import checks

MAX_POINTS = 2_000_000


def blocks(length: int, width: int, budget: int = 1 << 20) -> Iterator[slice]:
    """Cut `length` rows of `width` numbers into slices of about `budget` numbers."""
    step = max(1, budget // max(width, 1))
    return (slice(i, min(i + step, length)) for i in range(0, length, step))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of several ranges, end to end, and the range that each came from."""
    owner = np.repeat(np.arange(lengths.size), lengths)
    return (starts - np.cumsum(lengths) + lengths)[owner] + np.arange(owner.size), owner


def look_up(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each of `wanted` among ascending `keys`, or −1."""
    place = np.searchsorted(keys, wanted).clip(max=max(keys.size - 1, 0))
    return np.where(keys[place] == wanted, place, -1) if keys.size else np.full(np.shape(wanted), -1)


def product(grids: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every combination of the grids' values, with the last grid running fastest."""
    if not grids or not all(grid.size for grid in grids.values()):
        raise ValueError(
            "A net needs a grid with at least one value for each parameter, as in Net(stats.norm, loc=[0, 1])."
        )
    checks.count(prod(grid.size for grid in grids.values()), "The number of grid points", most=MAX_POINTS)
    return {name: axis.ravel() for name, axis in zip(grids, np.meshgrid(*grids.values(), indexing="ij"), strict=True)}
