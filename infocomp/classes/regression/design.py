"""Read a user's covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from infocomp import checks
from infocomp.core.arrays import saveable

MAX_COLUMNS = 5000


def checked_design(X: Any) -> np.ndarray:
    matrix = checks.finite(X, "X")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"X must be observations × columns and not empty, but its shape is {matrix.shape}.")
    checks.count(matrix.shape[1], "The number of columns", most=MAX_COLUMNS)
    return matrix.copy()


def by_name(X: Any, columns: np.ndarray) -> np.ndarray:
    """Named columns are read by name if the fit's have names too, and anything else by position."""
    if isinstance(X, Mapping):
        X = next(iter(X.values())) if len(X) == 1 and columns.dtype.kind not in "UO" else pd.DataFrame(X)
    if isinstance(X, pd.DataFrame) and columns.dtype.kind in "UO":
        names = pd.Index(saveable(X.columns))
        if names.is_unique and not pd.api.types.is_numeric_dtype(names):
            if (places := names.get_indexer(columns)).min() < 0:
                raise ValueError(f"The new rows have no column {str(columns[places.argmin()])!r}.")
            X = X.iloc[:, places]
    matrix = checked_design(X)
    if matrix.shape[1] != columns.size:
        raise ValueError(f"The fit has {columns.size} columns, but X has {matrix.shape[1]}.")
    return matrix
