"""Call a compiled log density by its address, from code that is compiled once per installation.

Every such function has the signature (x, w) → (vector, vector). So the loops that call it need no compilation of their
own for a new model.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from infocomp import checks
from infocomp.numerics.indices import blocks
from infocomp.numerics.threads import threaded

_ARGUMENTS = (types.float64[::1], types.float64[::1])
_RESULT = types.UniTuple(types.float64[:], 2)
# The operations in one task of a thread: few enough that Ctrl-C stops it at once.
TASK_SIZE = 300_000
# What a call costs besides its outputs, in operations.
CALL_COST = 30


@intrinsic
def call(typing_context: Any, address: Any, x: Any, w: Any) -> Any:
    """Call a `Native`. If it raises an exception, both results are empty."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(_RESULT, _ARGUMENTS)
        function = builder.inttoptr(args[0], kind.as_pointer())
        return context.call_conv.call_function(builder, function, _RESULT, _ARGUMENTS, args[1:])[1]

    return _RESULT(types.int64, *_ARGUMENTS), generate


@numba.njit(cache=True, nogil=True)
def _rows(address: int, x: np.ndarray, w: np.ndarray, which: int, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        values = call(address, x[i], w)[which]
        for j in range(columns.size):
            out[i, j] = values[columns[j]] if values.size else np.nan


def in_parallel(work: Callable[[slice], Any], length: int, cost: int) -> None:
    """Run `work` on slices of rows that each take about `cost` operations."""
    threaded(work, blocks(length, cost, TASK_SIZE))


def _is_callable_by_address(signature: Any) -> bool:
    """A call under any other signature would read and write the wrong memory."""
    results = signature.return_type if isinstance(signature.return_type, types.BaseTuple) else ()
    vectors = [isinstance(r, types.Array) and r.ndim == 1 and r.dtype == types.float64 for r in results]
    # Numba passes a tuple as its items, so a function of *args is called in the same way.
    arguments = [item for arg in signature.args for item in (arg if isinstance(arg, types.BaseTuple) else [arg])]
    return tuple(arguments) == _ARGUMENTS and vectors == [True, True]


class Native:
    """A Numba function, compiled by calling it once at (x, w)."""

    def __init__(self, function: Any, x: np.ndarray, w: np.ndarray) -> None:
        self._function = function
        results = function(np.array(x, dtype=float), np.array(w, dtype=float))
        with checks.borrowed("numba", "the signature and address of a compiled function"):
            compiled = function.overloads[function.signatures[0]]
            if not _is_callable_by_address(compiled.signature):
                raise TypeError(f"expected two float vectors in and out, but found {compiled.signature}")
            self.address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
            if not self.address:
                raise LookupError("the function has no address")
        self.sizes = [result.size for result in results]
        self.cost = CALL_COST + sum(self.sizes)

    def __call__(self, x: np.ndarray, w: np.ndarray, which: int = 0, columns: Any = slice(None)) -> np.ndarray:
        """Some columns of one of the two outputs, for each row of `x`; NaN where the function raised an exception."""
        x = np.require(x, float, ["C", "W"])
        columns = np.ascontiguousarray(np.arange(self.sizes[which])[columns])
        out = np.empty((len(x), columns.size))
        in_parallel(lambda rows: _rows(self.address, x[rows], w, which, columns, out[rows]), len(x), self.cost)
        return out
