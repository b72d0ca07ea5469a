"""Reduce a Dask array to weighted points in two passes: one to lay the grid, and one to count in its cells."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from infocomp.classes import chunked
from infocomp.classes.densities.base import DensityModel, LineProblem, taken_from_data
from infocomp.classes.densities.data import Sorted
from infocomp.classes.densities.equal import EqualProblem
from infocomp.classes.densities.grid import BITS
from infocomp.core.origin import DataRecord
from infocomp.laws.columns import Column
from infocomp.numerics.fingerprint import digest

# Cuts are limited to fractions with this many binary digits, and the data between them stand at their mean.
STREAMED_BITS = 18
SAMPLE_SIZE = 200_000


def _look(step: int, values: np.ndarray, position: int) -> tuple[tuple[int, int, int], np.ndarray]:
    values = np.asarray(values, dtype=float)
    return chunked.survey(values, position), np.r_[values[-position % step :: step], values.min(), values.max()]


def _count(edges: np.ndarray, values: np.ndarray, position: int) -> np.ndarray:
    values = np.sort(np.asarray(values, dtype=float))
    bounds = np.r_[0, np.searchsorted(values, edges), values.size]
    out = np.zeros((2, edges.size + 1))
    out[0] = np.diff(bounds)
    out[1, out[0] > 0] = np.add.reduceat(values, bounds[:-1][out[0] > 0])
    return out


def streamed(
    model: DensityModel, kind: type[LineProblem], data: Any, data_weights: Any, nan_policy: str
) -> LineProblem:
    """Counts are exact. A polynomial's sums take each point at the mean of its cell, one of 2¹⁸."""
    surveys, samples = zip(
        *chunked.over_chunks(data, partial(_look, max(1, data.size // SAMPLE_SIZE) if data.size > 0 else 1)),
        strict=True,
    )
    chunked.refuse_missing(list(surveys), nan_policy, data_weights)
    low, high = min(sample[-2] for sample in samples), max(sample[-1] for sample in samples)
    values = np.sort(np.concatenate([sample[:-2] for sample in samples]))
    values[[0, -1]] = low, high
    grid, line, taken = model.grid(Sorted.of(values, None).at_resolution(model.resolution))
    described = DataRecord(
        data.size, digest(sum(s[0] for s in surveys)), "density", grid.data.resolution, taken_from_data(taken)
    )
    problem = kind(model, np.empty(0), None, described, grid, line, np.empty(0), [Column()])
    fractions = np.arange(1 << STREAMED_BITS) << (BITS - STREAMED_BITS)
    edges = np.unique(np.concatenate(problem.edges) if isinstance(problem, EqualProblem) else grid.position(fractions))
    counts, sums = sum(chunked.over_chunks(data, partial(_count, edges)))  # type: ignore[misc]
    held = counts > 0
    means = np.clip(
        sums[held] / counts[held], np.r_[low, edges][held], np.nextafter(np.r_[edges, np.inf][held], -np.inf)
    )
    counted = Sorted(means, counts[held], counts[held], rounding=grid.data.rounding)
    problem.grid = replace(grid, data=counted, bits=STREAMED_BITS)
    return problem
