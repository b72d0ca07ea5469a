"""Call a compiled log density by its address, from code that is compiled once per installation.

Every such function has the signature (x, w) → (vector, vector). So the loops that call it need no compilation of their
own for a new model.
"""

import copy
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from infocomp import checks
from infocomp.numerics.indices import blocks
from infocomp.numerics.threads import cores, limited, threaded

_ARGUMENTS = (types.float64[::1], types.float64[::1])
_RESULT = types.UniTuple(types.float64[:], 2)
# The operations in one task of a thread: few enough that Ctrl-C stops it at once.
TASK_SIZE = 300_000
# What a call costs besides its outputs, in operations.
CALL_COST = 30
# How many failed calls are looked into.
FAILURES = 64
# Python code need not be safe in threads, and one operation may serve several functions.
_python_lock = threading.RLock()

# Overflow and singular matrices.
NUMERICAL = (ArithmeticError, ValueError)

type Tolerated = tuple[type[Exception], ...]
type Failure = tuple[np.ndarray, BaseException]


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


def _is_callable_by_address(signature: Any) -> bool:
    """A call under any other signature would read and write the wrong memory."""
    results = signature.return_type if isinstance(signature.return_type, types.BaseTuple) else ()
    vectors = [isinstance(r, types.Array) and r.ndim == 1 and r.dtype == types.float64 for r in results]
    # Numba passes a tuple as its items, so a function of *args is called in the same way.
    arguments = [item for arg in signature.args for item in (arg if isinstance(arg, types.BaseTuple) else [arg])]
    return tuple(arguments) == _ARGUMENTS and vectors == [True, True]


def _guarded(function: Any, failures: list[Failure]) -> Any:
    """A function that runs Python code, made to run in one thread at a time and to note its exceptions.

    An exception that is left pending under a call by address would end the process.
    """

    def attempt(x: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, ...]:
        try:
            if not failures or isinstance(failures[-1][1], Exception):
                with _python_lock:
                    return tuple(np.array(result) for result in function(x, w))
        except BaseException as error:
            if len(failures) < FAILURES or not isinstance(error, Exception):
                failures.append((x.copy(), error))
        return np.empty(0), np.empty(0)

    @numba.njit
    def guarded(x: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with numba.objmode(first="float64[::1]", second="float64[::1]"):
            first, second = attempt(x, w)
        return first, second

    return guarded


class Native:
    """A Numba function, compiled by calling it once at (x, w).

    It `runs_python` if it has parts in object mode. The exceptions that are `tolerated` mean zero density.
    """

    def __init__(
        self, function: Any, x: np.ndarray, w: np.ndarray, runs_python: bool = False, tolerated: Tolerated = NUMERICAL
    ) -> None:
        self.tolerated = tolerated
        # Whether the prior allows a point. An exception at any other, such as an index past its end, is no fault.
        self.allowed: Callable[[np.ndarray], bool] = lambda x: True
        x, w = np.array(x, dtype=float), np.array(w, dtype=float)
        self.sizes = [np.size(result) for result in function(x, w)]
        self.cost, self.runs_python = CALL_COST + sum(self.sizes), runs_python
        self._failures: list[Failure] = []
        if runs_python:
            function = _guarded(function, self._failures)
            function(x, w)
        self._function = function
        with checks.borrowed("numba", "the signature and address of a compiled function"):
            compiled = function.overloads[function.signatures[0]]
            if not _is_callable_by_address(compiled.signature):
                raise TypeError(f"expected two float vectors in and out, but found {compiled.signature}")
            self.address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
            if not self.address:
                raise LookupError("the function has no address")

    @property
    def threads(self) -> int:
        """How many can call it at once."""
        return 1 if self.runs_python else cores()

    def lenient(self) -> "Native":
        """The same function, whose exceptions all count as NaN."""
        other = copy.copy(self)
        other.tolerated = (Exception,)
        return other

    def raise_failures(self) -> None:
        """Raise what the function raised under calls by address, unless the prior excludes those points."""
        failures, self._failures[:] = list(self._failures), []
        for _, error in failures:
            if not isinstance(error, Exception):
                raise error
        for x, error in failures:
            if not isinstance(error, self.tolerated) and np.isfinite(x).all() and self.allowed(x):
                error.add_note("The model's own code raised this, at parameters that its prior allows.")
                raise error

    def _note_failures(self, x: np.ndarray, w: np.ndarray) -> None:
        """Compiled code tells its exception only to Python."""
        for row in x[:: -(-len(x) // FAILURES)]:
            try:
                self._function(row, w)
            except Exception as error:
                self._failures.append((row, error))

    def in_parallel(self, work: Callable[[slice], Any], length: int, calls: int = 1) -> None:
        """Run `work` on slices of rows that each take this many calls."""
        with limited(self.threads):
            threaded(work, blocks(length, calls * self.cost, TASK_SIZE))
        self.raise_failures()

    def __call__(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return self._columns(x, w, 0, slice(None))

    # It always computes the gradients too.
    heights = __call__

    def pointwise(self, x: np.ndarray, w: np.ndarray, rows: Any) -> np.ndarray:
        return self._columns(x, w, 1, rows)

    def _columns(self, x: np.ndarray, w: np.ndarray, which: int, columns: Any) -> np.ndarray:
        """Some columns of one of the two outputs, for each row of `x`; NaN where it failed and that is no error."""
        x = np.require(x, float, ["C", "W"])
        columns = np.ascontiguousarray(np.arange(self.sizes[which])[columns])
        out = np.empty((len(x), columns.size))
        self.in_parallel(lambda rows: _rows(self.address, x[rows], w, which, columns, out[rows]), len(x))
        if not self.runs_python and columns.size and (failed := np.isnan(out[:, 0])).any():
            self._note_failures(x[failed], w)
            self.raise_failures()
        return out
