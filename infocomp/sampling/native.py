"""Compile a graph once, and call it by address from code that is compiled once per installation.

Every compiled graph has the signature (x, w) → (vector, vector). So the loops that call it, and the callback that
nutpie calls, need no compilation of their own for a new model. All use of PyTensor's, Numba's and nutpie's
internals is in this file.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import nutpie
import pyarrow
import pymc as pm
from numba import types
from numba.extending import intrinsic
from nutpie.compile_pymc import CompiledPyMCModel

from infocomp.numerics.indices import blocks
from infocomp.numerics.threads import threaded
from infocomp.numerics.warps import Funnel

_ARGUMENTS = [types.float64[::1], types.float64[::1]]
_RESULT = types.UniTuple(types.float64[:], 2)
_DOUBLES = types.CPointer(types.float64)
# nutpie's names for its statistics, and ArviZ's.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "energy_error": "energy_error",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


@intrinsic
def call(typing_context: Any, address: Any, x: Any, w: Any) -> Any:
    """Call a compiled graph. If it raises an exception, both results are empty."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.call_conv.get_function_type(_RESULT, _ARGUMENTS)
        function = builder.inttoptr(args[0], kind.as_pointer())
        return context.call_conv.call_function(builder, function, _RESULT, _ARGUMENTS, args[1:])[1]

    return _RESULT(types.int64, *_ARGUMENTS), generate


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(_DOUBLES))

    return _DOUBLES(types.int64), generate


@numba.njit(cache=True, nogil=True)
def _rows(address: int, x: np.ndarray, w: np.ndarray, which: int, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        values = call(address, x[i], w)[which]
        for j in range(columns.size):
            out[i, j] = values[columns[j]] if values.size else np.nan


def in_parallel(work: Callable[[slice], Any], length: int, cost: int, cores: int) -> None:
    """Run `work` on slices of rows that each take about `cost` operations, in short tasks that Ctrl-C can stop."""
    threaded(work, blocks(length, cost, budget=300_000), cores)


class Native:
    """A compiled graph."""

    def __init__(self, model: pm.Model, inputs: Sequence[Any], outputs: Sequence[Any], *example: np.ndarray) -> None:
        with model, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cannot cache compiled function")
            function = pm.compile(list(inputs), list(outputs), mode="NUMBA", on_unused_input="ignore")
            if function.get_shared():
                raise ValueError("The model's log density or a Deterministic draws random numbers of its own.")
            self._dispatcher = function.vm.jit_fn
            self.sizes = [out.size for out in self._dispatcher(*(np.array(a, dtype=float) for a in example))]
        compiled = self._dispatcher.overloads[self._dispatcher.signatures[0]]
        self.address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        self.cost = 30 + sum(self.sizes)

    def __call__(
        self, x: np.ndarray, w: np.ndarray, cores: int, which: int = 0, columns: Any = slice(None)
    ) -> np.ndarray:
        """Some columns of one of the two outputs, for each row of `x`; NaN where the graph raised an exception."""
        x = np.require(x, float, ["C", "W"])
        columns = np.ascontiguousarray(np.arange(self.sizes[which])[columns])
        out = np.empty((len(x), columns.size))
        in_parallel(lambda rows: _rows(self.address, x[rows], w, which, columns, out[rows]), len(x), self.cost, cores)
        return out


def _log_density(size: Any, z: Any, gradient: Any, value: Any, user_data: Any) -> int:
    """nutpie's callback: the tempered log density at mean + root·z, over the coordinates `free`, behind a funnel."""
    k = np.int64(size)
    header = numba.carray(user_data, 8 + k, np.int64)
    d, dense, axis, free = header[3], header[6], header[7], header[8:]
    w = numba.carray(_pointer(header[1]), header[2])
    settings = numba.carray(_pointer(header[4]), d + 3 + 4 * k)
    root = numba.carray(_pointer(header[5]), k * k if dense else k)
    beta, loc, scale = settings[d], settings[d + 1], settings[d + 2]
    trend, growth = settings[d + 3 : d + 3 + 3 * k], settings[d + 3 + 3 * k :]
    x, work = np.empty(d), np.empty((2, k))
    for j in range(d):
        x[j] = settings[j]
    for j in range(k):
        shift = 0.0 if dense else root[j] * z[j]
        for i in range(k if dense else 0):
            shift += root[j * k + i] * z[i]
        x[free[j]] += shift
    h = (x[free[axis]] - loc) / scale
    bent, spread, drift, total_growth = k if axis >= 0 else 0, work[0], work[1], 0.0
    for j in range(bent):
        spread[j] = np.exp(h * growth[j])
        stray = x[free[j]] * spread[j]
        x[free[j]] = trend[j] + h * (trend[k + j] + h * trend[2 * k + j]) + stray
        drift[j] = trend[k + j] + 2 * h * trend[2 * k + j] + stray * growth[j]
        total_growth += growth[j]
    head = call(header[0], x, w)[0]
    if not head.size:
        return 1
    value[0] = head[0] + beta * head[1] + h * total_growth
    # From here on, x holds the gradient.
    pull = total_growth
    for j in range(k):
        x[j], gradient[j] = head[2 + free[j]] + beta * head[2 + d + free[j]], 0.0
    for j in range(bent):
        pull += x[j] * drift[j]
        x[j] *= spread[j]
    x[axis] += pull / scale
    total = value[0]
    for j in range(k):
        total += x[j]
        for i in range(k if dense else 0):
            gradient[i] += root[j * k + i] * x[j]
        if not dense:
            gradient[j] = root[j] * x[j]
    for j in range(k):
        # nutpie refuses to start on a plateau. A leapfrog step stays valid under any gradient.
        gradient[j] = gradient[j] or 1e-4
    return 0 if np.isfinite(total) else 4


def _copy(size: Any, expanded: Any, z: Any, out: Any, user_data: Any) -> int:
    for j in range(size):
        out[j] = z[j]
    return 0


@cache
def _callbacks() -> tuple[Any, Any]:
    size = types.uint64
    return (
        numba.cfunc(types.int64(size, *[_DOUBLES] * 3, types.voidptr), cache=True, fastmath={"reassoc"})(_log_density),
        numba.cfunc(types.int64(size, size, _DOUBLES, _DOUBLES, types.voidptr), cache=True)(_copy),
    )


def run_nutpie(
    native: Native,
    w: np.ndarray,
    beta: float,
    origin: np.ndarray,
    free: np.ndarray,
    root: np.ndarray,
    funnel: Funnel | None,
    starts: np.ndarray,
    **options: Any,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws of z and their statistics, one chain after another. Each chain starts at a random row of `starts`."""
    bend = funnel or Funnel(-1, 0.0, 1.0, np.zeros((3, free.size)), np.zeros(free.size))
    settings = np.r_[origin, beta, bend.loc, bend.scale, bend.trend.ravel(), bend.growth]
    root = np.ascontiguousarray(root)
    addresses = [native.address, w.ctypes.data, w.size, origin.size, settings.ctypes.data, root.ctypes.data]
    log_density, copy = _callbacks()
    compiled = CompiledPyMCModel(
        dims={},
        compiled_logp_func=log_density,
        compiled_expand_func=copy,
        initial_point_func=lambda seed: starts[seed % len(starts)].copy(),
        shared_data={"kept alive while nutpie runs": (native, w, settings, root)},
        shared_var_keys={},
        user_data=np.array([*addresses, root.ndim == 2, bend.axis, *free], dtype=np.int64),
        n_expanded=free.size,
        shape_info=(["z"], [slice(0, free.size)], [(free.size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=free.size,
        _shapes={"z": (free.size,)},
        _coords={},
    )
    # A blocking call would swallow Ctrl-C and return part of the chains as if they were whole.
    sampler = nutpie.sample(compiled, blocking=False, return_raw_trace=True, progress_bar=False, **options)
    try:
        trace = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise

    def column(batches: Any, name: str) -> Any:
        return pyarrow.concat_arrays([pyarrow.array(b.column(name))[-options["draws"] :] for b in batches])

    statistics = {new: column(trace[1], old).to_numpy(zero_copy_only=False) for old, new in _STATISTICS.items()}
    return column(trace[0], "z").flatten().to_numpy().reshape(-1, free.size), statistics
