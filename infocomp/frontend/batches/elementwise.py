"""PyTensor's scalar operations as functions of whole arrays."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Constant
from scipy import special

# An array with a first axis this long is laid out with that axis innermost, since a batch of them is short.
LONG_AXIS = 512


def _softplus(x: np.ndarray) -> np.ndarray:
    out = np.asarray(np.abs(x))
    np.log1p(np.exp(np.negative(out, out=out), out=out), out=out)
    return np.add(out, np.maximum(x, 0), out=out)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    out = np.asarray(np.negative(x))
    return np.divide(1, np.add(np.exp(out, out=out), 1, out=out), out=out)


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x < np.log(0.5), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _spread(value: np.ndarray, *others: np.ndarray) -> np.ndarray:
    shape = np.broadcast(value, *others).shape
    return value if value.shape == shape else np.broadcast_to(value, shape)


def _switch(condition: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Most switches guard against what does not happen."""
    true = np.count_nonzero(condition)
    if true == condition.size:
        return _spread(chosen, condition, other)
    return np.where(condition, chosen, other) if true else _spread(other, condition, chosen)


def _pairwise(ufunc: np.ufunc, node: Any) -> Callable[..., np.ndarray]:
    rows = (*getattr(node.outputs[0].type, "shape", ()), 1)[0]
    if rows is not None and rows <= LONG_AXIS and len(node.inputs) == 2:
        return ufunc

    def two(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return ufunc(a, b, order="F" if a.ndim and max(len(a), len(b)) > LONG_AXIS else "K")

    if not node.outputs[0].type.ndim:
        return lambda *values: reduce(ufunc, values)
    # The small factors of a product are combined first.
    return lambda *values: two(*values) if len(values) == 2 else reduce(two, sorted(values, key=np.size))


_OWN: dict[type, Callable[..., np.ndarray]] = {
    scalar.Softplus: _softplus,
    scalar.Sigmoid: _sigmoid,
    scalar.Log1mexp: _log1mexp,
    scalar.Switch: _switch,
    scalar.Second: lambda like, value: _spread(value, like),
    scalar.Identity: np.asarray,
    scalar.Cast: np.asarray,
    scalar.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
}


def _function(node: Any) -> Callable[..., np.ndarray] | None:
    op = getattr(node.op, "scalar_op", node.op)
    if type(op) in _OWN:
        return _OWN[type(op)]
    if isinstance(op, scalar.Pow) and isinstance(power := node.inputs[1], Constant) and np.size(power.data) == 1:
        # NumPy has shortcuts for squares and roots, if the exponent is a plain number.
        exponent = power.data.item()
        return lambda base, _: base**exponent
    if not (spec := getattr(op, "nfunc_spec", None)):
        return None
    module, _, name = spec[0].rpartition(".")
    found = getattr(special if module else np, name)
    return _pairwise(found, node) if isinstance(found, np.ufunc) and found.nin == 2 else found


def elementwise(node: Any) -> Callable[..., np.ndarray] | None:
    """The function of an Elemwise node, with PyTensor's types; None if NumPy and SciPy have none."""
    function, dtype = _function(node), node.outputs[0].dtype
    if function is None or len(node.outputs) > 1:
        return None
    # The first argument of these is no operand.
    first = int(isinstance(getattr(node.op, "scalar_op", node.op), scalar.Switch | scalar.Second))
    widens = dtype != "bool" or function is np.asarray
    if not widens or all(v.dtype == dtype for v in node.inputs[first:]):
        return function
    return lambda *values: function(*values[:first], *(np.asarray(v, dtype) for v in values[first:]))
