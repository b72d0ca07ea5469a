"""What each of PyTensor's array operations does to arrays that have one more axis, the last, for a batch of points.

With the batch last, an operation's own axes keep their numbers. An array that is the same at every point has length 1
along it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.tensor import basic, elemwise, extra_ops, math, subtensor
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from infocomp.frontend.batches.elementwise import LONG_AXIS

type Function = Callable[..., Any]

_REDUCTIONS = {
    scalar.Add: np.add,
    scalar.Mul: np.multiply,
    scalar.AND: np.bitwise_and,
    scalar.OR: np.bitwise_or,
    scalar.Maximum: np.maximum,
    scalar.Minimum: np.minimum,
}


def widened(value: np.ndarray, size: int) -> np.ndarray:
    """With a batch of this size."""
    return value if value.shape[-1] == size else np.broadcast_to(value, (*value.shape[:-1], size))


def _aligned(values: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    size = max(value.shape[-1] for value in values)
    return [widened(value, size) for value in values]


def _shuffle(node: Any) -> Function:
    op = node.op
    order = (*op.shuffle, *op.drop, op.input_ndim)
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *(0 for _ in op.drop))
    return lambda x: x.transpose(order)[index]


def _reduce(node: Any) -> Function | None:
    ufunc, dtype = _REDUCTIONS.get(type(node.op.scalar_op)), node.outputs[0].dtype
    axes = tuple(range(node.inputs[0].ndim)) if node.op.axis is None else tuple(node.op.axis)
    return ufunc and (lambda x: ufunc.reduce(x, axis=axes, dtype=dtype))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where one factor is the same at every point, the whole batch is one product of matrices."""
    if a.shape[-1] == 1:
        rows, flat = a[..., 0], b.reshape(len(b), b.shape[1] * b.shape[2], order="F")
        product = (flat.T @ rows.T).T if len(rows) > LONG_AXIS else rows @ flat
        return product.reshape((len(rows), *b.shape[1:]), order="F")
    if b.shape[-1] == 1:
        return _dot(b.swapaxes(0, 1), a.swapaxes(0, 1)).swapaxes(0, 1)
    return np.moveaxis(np.moveaxis(a, -1, 0) @ np.moveaxis(b, -1, 0), 0, -1)


def _index(node: Any) -> Function:
    def index(x: np.ndarray, *flat: Any) -> np.ndarray:
        indices = subtensor.indices_from_subtensor(flat, node.op.idx_list)
        if x.ndim == 2 and np.size(indices[0]) > LONG_AXIS and np.ndim(indices[0]) == 1 and flat[0].dtype != bool:
            return x.T.take(indices[0], axis=1).T
        return x[indices]

    return index


def _increment(node: Any) -> Function:
    op = node.op
    adds_repeats = isinstance(op, subtensor.AdvancedIncSubtensor) and not op.ignore_duplicates

    def increment(x: np.ndarray, y: np.ndarray, *flat: Any) -> np.ndarray:
        (x, y), indices = _aligned((x, y)), subtensor.indices_from_subtensor(flat, op.idx_list)
        if adds_repeats and not op.set_instead_of_inc:
            # Counting is many times faster than np.add.at.
            places = np.arange(x.size).reshape(x.shape)[indices]
            sums = np.bincount(places.ravel(), np.broadcast_to(y, places.shape).ravel(), x.size)
            return x + sums.reshape(x.shape).astype(x.dtype, copy=False)
        out = x.copy()
        out[indices] = y if op.set_instead_of_inc else out[indices] + y
        return out

    return increment


def _split(node: Any) -> Function:
    def split(x: np.ndarray, sizes: np.ndarray) -> Any:
        parts = np.split(x, np.cumsum(sizes[:-1]), axis=node.op.axis)
        return parts if len(parts) > 1 else parts[0]

    return split


def _diagonal(node: Any) -> Function:
    op = node.op
    return lambda x: x.diagonal(op.offset, op.axis1, op.axis2).swapaxes(-1, -2)


def _accumulate(node: Any) -> Function:
    ufunc = np.add if node.op.mode == "add" else np.multiply
    return lambda x: ufunc.accumulate(x, axis=node.op.axis, dtype=node.outputs[0].dtype)


# For each operation, how many of its first inputs may vary in a batch (None for all), and the maker of its function.
RULES: dict[Any, tuple[int | None, Callable[[Any], Function | None]]] = {
    elemwise.DimShuffle: (1, _shuffle),
    elemwise.CAReduce: (1, _reduce),
    math.Dot: (2, lambda node: _dot),
    subtensor.Subtensor: (1, _index),
    subtensor.AdvancedSubtensor: (1, _index),
    subtensor.IncSubtensor: (2, _increment),
    subtensor.AdvancedIncSubtensor: (2, _increment),
    basic.Join: (
        None,
        lambda node: lambda *xs: np.concatenate(_aligned(xs), node.op.axis, dtype=node.outputs[0].dtype),
    ),
    basic.MakeVector: (None, lambda node: lambda *xs: np.array(_aligned(xs), node.outputs[0].dtype)),
    basic.Split: (1, _split),
    basic.Alloc: (1, lambda node: lambda x, *sizes: np.broadcast_to(x, (*sizes, x.shape[-1]))),
    basic.ExtractDiag: (1, _diagonal),
    basic.ScalarFromTensor: (1, lambda node: np.asarray),
    basic.TensorFromScalar: (1, lambda node: np.asarray),
    extra_ops.CumOp: (1, _accumulate),
    Reshape: (1, lambda node: lambda x, sizes: x.reshape((*sizes, x.shape[-1]))),
    SpecifyShape: (1, lambda node: lambda x, *sizes: x),
    # The results of these two are the same at every point.
    Shape: (1, lambda node: lambda x: np.array(x.shape[:-1], "int64")),
    Shape_i: (1, lambda node: lambda x: np.array(x.shape[node.op.i], "int64")),
}
