"""A density in several columns, as its margins times a density on the unit cube."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from infocomp.laws.base import Law


class Copula(Law):
    """The `margins`' distribution functions take a point to one that has the law `cube`."""

    integrable = False

    def __init__(self, cube: Law, margins: Sequence[Law]) -> None:
        self.cube, self.margins = cube, margins
        self.shape, self.event_shape = cube.shape, cube.event_shape

    def log_density(self, x: np.ndarray) -> np.ndarray:
        if (x := np.asarray(x, dtype=float)).shape[-1:] != self.event_shape:
            raise ValueError(f"x must have {len(self.margins)} columns, but its shape is {x.shape}.")
        columns = list(zip(self.margins, np.moveaxis(x, -1, 0), strict=True))
        u = np.stack([margin.cdf(column) for margin, column in columns], axis=-1)
        return self.cube.log_density(u) + sum(margin.log_density(column) for margin, column in columns)

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        u = np.moveaxis(self.cube.draw(size, rng), -1, 0)
        return np.stack([margin.ppf(column) for margin, column in zip(self.margins, u, strict=True)], axis=-1)

    def __getitem__(self, index: Any) -> Law:
        if np.ndim(np.arange(self.shape[0])[index]) > 1:
            return super().__getitem__(index)
        return Copula(self.cube[index], self.margins)
