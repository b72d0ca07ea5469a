"""Dask arrays, which the density and sequence classes reduce chunk by chunk."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.numerics.fingerprint import checksum
from infocomp.numerics.threads import LIMIT


def is_chunked(data: Any) -> bool:
    """Such an array cannot exist before Dask is imported, so nothing is imported to check."""
    return "dask.array" in sys.modules and isinstance(data, sys.modules["dask.array"].Array)


def over_chunks(data: Any, work: Callable[..., Any], overlap: int = 0) -> Iterator[Any]:
    """`work(values, position)` for each chunk in order, a few at a time so that memory stays bounded.

    Each chunk is led by up to `overlap` values from before it; `position` is that of its own first value.
    """
    import dask

    if data.ndim != 1 or np.isnan(data.size):
        raise ValueError("A Dask array must have one dimension, with known chunk sizes (see compute_chunk_sizes).")
    if not data.size:
        raise ValueError("data is empty.")
    bounds = np.cumsum([0, *data.chunks[0]]).tolist()
    spans = [(a, b) for a, b in itertools.pairwise(bounds) if b > a]
    for i in range(0, len(spans), 16):
        tasks = [dask.delayed(work)(data[max(a - overlap, 0) : b], a) for a, b in spans[i : i + 16]]
        yield from dask.compute(*tasks, **({"num_workers": LIMIT.get()} if LIMIT.get() else {}))


def survey(values: np.ndarray, position: int) -> tuple[int, int, int]:
    """A chunk's share of the fingerprint, its number of missing values, and the position of the first."""
    missing = ~np.isfinite(values)
    return checksum(values, position), int(missing.sum()), position + int(missing.argmax())


def refuse_missing(surveys: list[tuple[int, int, int]], nan_policy: str, data_weights: Any) -> None:
    """As for data in memory. Omitting is left to Dask, which would have to read the array once more for it."""
    if data_weights is not None or nan_policy != "raise":
        raise ValueError(
            "A Dask array takes neither data_weights nor nan_policy. Filter it first: "
            "x[da.isfinite(x)].compute_chunk_sizes()."
        )
    if bad := [(count, first) for _, count, first in surveys if count]:
        raise checks.missing_error("data", sum(count for count, _ in bad), bad[0][1])
